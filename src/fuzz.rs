//! Entry points for fuzzing. Whatever bytes they get, none may panic, hang or allocate wildly.
//!
//! The targets in `fuzz/` call these, and so does a seeded mutation test. Checksums are added or
//! left unchecked here, since a fuzzer cannot guess one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock};

use crate::acl::Acl;
use crate::client::{Client, ClientState, dispatch};
use crate::cluster::packet::Packet;
use crate::config;
use crate::db::{Context, ExecutionState, ServerHandle, ShardStore};
use crate::formats::disk::{Directory, Disk, read_all};
use crate::formats::journal::{self, Batch, Generation, Manifest, Segment, Store, Writer};
use crate::formats::rdb::payload::{self, Sealed};
use crate::formats::rdb::{Decoder, Limits, Payload, Reader, Record};
use crate::formats::redis_aof::Runs;
use crate::resp::{Reply, request};
use crate::types::{Kind, Value};
use crate::util::words;

const NOW_MS: i64 = 1_800_000_000_000;

static SERVER: LazyLock<Arc<ServerHandle>> = LazyLock::new(|| {
    let config = config::from_args(["--shards", "1"]).expect("a sound setting");
    Arc::new(crate::server::offline(config).expect("sound defaults"))
});

fn limits() -> Limits {
    Limits::from(&*SERVER.routing().config)
}

/// Client requests, and the commands in Redis's AOF.
pub fn resp(mut bytes: &[u8]) {
    let mut runs = Runs::new(bytes);
    while let Ok(Some(_)) = runs.next_run() {}
    while let Ok(request::Parsed::Complete(len) | request::Parsed::Inline(len, _)) =
        request::parse(bytes, &mut Vec::new(), request::Limits::NONE)
    {
        bytes = &bytes[len..];
    }
}

/// An RDB file.
pub fn rdb(bytes: &[u8]) {
    let Ok(mut reader) = Reader::new(bytes, limits(), false) else { return };
    let mut decoder = Decoder::new(reader.version(), limits());
    while let Ok(Some(record)) = reader.next_record() {
        let value = match record {
            Record::Key { value: Payload::Decoded(value), .. } => value,
            Record::Key { value: Payload::Encoded { tag, mut bytes }, .. } => {
                let value = decoder.value(tag, &mut bytes);
                assert!(value.is_err() || bytes.is_empty(), "measured and decoded differently");
                value.ok().flatten()
            }
            _ => None,
        };
        value.iter().for_each(|value| drop(round_trip(value)));
    }
}

/// What was accepted once must be accepted again after it has been saved.
fn round_trip(value: &Value) -> Vec<u8> {
    let dumped = payload::dump(value.kind, value.value_ref(), true);
    Sealed::open(&dumped, true).expect("a sound seal").value(limits()).expect("a sound value");
    dumped
}

/// A payload for RESTORE or FUNCTION RESTORE. A value that is accepted is read, changed and saved.
pub fn restore(bytes: &[u8]) {
    let Some(sealed) = Sealed::open(bytes, false) else { return };
    let _ = sealed.functions();
    let Ok(value) = sealed.value(limits()) else { return };
    round_trip(&value);
    let resealed = payload::with_checksum(bytes[..bytes.len() - 8].to_vec());
    in_empty_server(|cx| {
        // Each sequence starts afresh, so that no command repairs what the next would meet.
        for sequence in uses_of(value.kind) {
            assert!(run(cx, &[b"restore", b"k", b"0", &resealed, b"replace"]));
            for command in sequence.split(", ") {
                run(cx, &Vec::from_iter(command.split(' ').map(str::as_bytes)));
            }
            if let Some(entry) = cx.shard(0).keyspace.tables[0].get(b"k") {
                round_trip(&Value::copy_of(entry.kind(), entry.value_ref()));
            }
        }
    });
}

fn uses_of(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::String => &[
            "get k, bitcount k, getrange k 1 -2, pfcount k, pfadd k a b, pfmerge other k, append k a",
            "incrby k 9, incrbyfloat k 1.5, setrange k 3 abc, bitfield k incrby i9 3 100",
        ],
        Kind::List => {
            &["lrange k 0 -1, lpos k a rank -1, sort k alpha, linsert k before a b, lset k -1 c, \
             lrem k 0 a, lmove k k left right, lpush k 1, ltrim k 1 -2, rpop k 2"]
        }
        Kind::Set => &[
            "smembers k, srandmember k -3, sscan k 0, sort k, sunionstore other k k, sadd k 7 a, \
             sinter k other, srem k 1 a, spop k 2",
        ],
        Kind::SortedSet => &[
            "zrange k 0 -1 withscores, zrange k (1 inf byscore, zrange k + [a bylex rev, zrank k a, \
             zrandmember k -3, zscan k 0, zunionstore other 2 k k, geopos k a, zincrby k -inf a, \
             geosearch k fromlonlat 0 0 byradius 9000 km, zadd k 1 b, zremrangebylex k [b (d, \
             zpopmin k, zremrangebyscore k 0 2",
        ],
        Kind::Hash => &[
            "hgetall k, hrandfield k -3 withvalues, hscan k 0, hpttl k fields 2 a b, hincrby k a 1",
            "hset k b 1, hpexpire k 5 fields 2 a b, hpersist k fields 1 a, hgetdel k fields 1 b",
        ],
        Kind::Stream => &[
            "xrange k - +, xrevrange k + (1-1, xinfo stream k full, xinfo stream k, xinfo groups k, \
             xinfo consumers k g, xpending k g, xpending k g idle 1 - + 9, copy k other replace, \
             xreadgroup group g c streams k 0, xreadgroup group g c claim 0 streams k >, \
             xadd k * a 1, xadd k idmp p i * a 1, xreadgroup group g d streams k >, xinfo groups k",
            "xautoclaim k g d 0 0, xclaim k g c 0 1-1 2-1 force, xnack k g fail ids 1 1-1, \
             xack k g 2-1, xgroup delconsumer k g c, xdel k 1-1, xgroup setid k g 0, xinfo groups k",
            "xnack k g silent ids 2 1-1 2-1, xackdel k g acked ids 1 2-1, xtrim k minid 2 delref, \
             xtrim k maxlen ~ 1, xsetid k 9-9, xadd k maxlen 1 9-* b 2, xinfo stream k full",
        ],
        Kind::Extension(_) => &["bf.info k, bf.card k, bf.mexists k a b, bf.madd k a b c"],
    }
}

fn in_empty_server(work: impl FnOnce(&mut Context)) {
    let (mut store, mut output) =
        (ShardStore::detached(1, SERVER.routing()), ExecutionState::default());
    let client = Client::new(Default::default(), Default::default(), ClientState::default(), 0);
    let mut idle = || ();
    let mut cx = Context::new(store.lock_all(), &SERVER, NOW_MS, &mut output, &mut idle);
    work(&mut cx.for_client(&client, ClientState::default()));
}

/// Says whether the command succeeded.
fn run(cx: &mut Context, args: &[&[u8]]) -> bool {
    let command = SERVER.commands.check(args).expect("a known command");
    dispatch::invoke_handler(cx, command, args, &mut Reply::default()).is_ok()
}

/// A manifest's lines; and the steps that write a journal of two segments and then damage it.
///
/// A step is four bytes: what to do, and its operands.
pub fn journal(bytes: &[u8]) {
    let _ = Manifest::parse(bytes);
    let _ =
        Manifest::parse(Manifest::with_checksum(String::from_utf8_lossy(bytes).into()).as_ref());
    let dir = tempfile::tempdir().expect("a temporary directory");
    let disk: Arc<dyn Disk> = Arc::new(Directory::at(dir.path()));
    let mut generation = Generation { id: 1, shards: 2, salt: 7, boot_id: 0, last: None };
    let names = ["f.rutile.1.0.log", "f.rutile.1.1.log"];
    let files = names.map(|name| disk.create(name).expect("a file"));
    let begin = |shard: usize| Segment::begin(files[shard].clone(), generation.segment_key(shard));
    let writer = Writer::new((0..2).map(|shard| begin(shard).expect("a segment")).collect(), 0);
    for &[step, first, second, third] in bytes.as_chunks().0 {
        let shard = usize::from(step & 1);
        let batch = Batch { number: first.into(), shards: second.into(), exclusive: step & 2 != 0 };
        let body = &bytes[..bytes.len().min(third.into())];
        let offset = u16::from_le_bytes([first, second]);
        match step >> 2 & 7 {
            0 | 1 => drop(writer.append(shard, batch, |commands| commands.push(0, body))),
            2 => writer.buffer_record(shard, batch, |commands| commands.push(1, body)),
            3 => drop(writer.sync(batch.number).and_then(|()| writer.mark())),
            4 => drop(files[shard].write_at(body, offset.into())),
            5 => {
                let kept = read_all(files[shard].clone()).expect("a segment");
                let cut = &kept[..kept.len().min(offset.into())];
                std::fs::write(dir.path().join(names[shard]), cut).expect("a file");
            }
            6 => generation.last = Some(batch.number),
            _ => generation.boot_id = disk.boot_id(),
        }
    }
    let manifest = Manifest { generations: vec![generation], ..Manifest::default() };
    std::fs::write(dir.path().join("f.rutile.manifest"), manifest.to_text()).expect("a file");
    let store = Store::open(disk, "f").expect("a sound manifest");
    journal::read(&store, &mut |_| Ok(())).expect("no I/O error");
}

/// The other parsers, of which the first byte chooses one.
pub fn parsers(bytes: &[u8]) {
    const STRUCT: &str = "local format, data = ARGV[1]:match('([^|]*)|?(.*)') \
        if struct.size(format) < 1e6 then return struct.pack(format, struct.unpack(format, data)) end";
    let Some((choice, text)) = bytes.split_first() else { return };
    let eval = |script: &str| {
        in_empty_server(|cx| _ = run(cx, &[b"eval", script.as_bytes(), b"0", text]));
    };
    match choice % 6 {
        0 => configuration(text),
        1 => access_rules(text),
        2 => bus_packet(text),
        3 => eval("return cjson.encode(cjson.decode(ARGV[1]))"),
        4 => eval("return cmsgpack.pack(cmsgpack.unpack(ARGV[1]))"),
        _ => eval(STRUCT),
    }
}

fn configuration(text: &[u8]) {
    // It would read whichever file the fuzzer names.
    let is_include = |line| {
        words::split(line)
            .is_some_and(|words| words.iter().any(|w| w.eq_ignore_ascii_case(b"include")))
    };
    let lines = [b"--port 0\n", text].concat();
    if words::lines(&lines).is_ok_and(|mut lines| !lines.any(|(_, line)| is_include(line)))
        && let Ok(config) = config::from_args([OsStr::from_bytes(&lines)])
    {
        config.get([&b"*"[..]]);
    }
}

/// A user that is accepted must be accepted again as ACL LIST shows it.
fn access_rules(text: &[u8]) {
    let mut acl = Acl::clone(&SERVER.routing().acl);
    if acl.set_user(b"u", &Vec::from_iter(text.split(|&byte| byte == b'\n'))).is_ok() {
        let shown = acl.user(b"u").expect("the new user").declaration();
        let rules = Vec::from_iter(shown[2..].iter().map(Vec::as_slice));
        acl.set_user(b"again", &rules).expect("sound rules");
    }
}

fn bus_packet(bytes: &[u8]) {
    if let Ok(Some((packet, _))) = Packet::decode(bytes, false) {
        packet.encode(false, &mut Vec::new());
    }
}

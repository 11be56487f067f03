//! DEBUG: what test suites use. Each service adds its own subcommands.

use std::time::Duration;

use super::digest;
use crate::command::{Command, Flags};
use crate::commands::common::subcommand_syntax_error;
use crate::commands::config::rewrite_file;
use crate::commands::keys::encoding_of;
use crate::db::{Context, DebugCommand, Destinations, Exclusive, Expiry, LookupMode};
use crate::formats::rdb::payload;
use crate::keyspace::NewValue;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::ValueRef;
use crate::util::glob;
use crate::util::number::{parse_f64_lenient, parse_i64};

pub fn command() -> Command {
    Command::exclusive("debug", -2, debug, "admin noscript loading stale")
        .with_flags(Flags::ALLOW_DEBUG_SCRIPT)
        .replayed_if(|args| args[1].is("populate"))
        .doc("1.0.0", "", "Tools for testing the server; see DEBUG HELP.")
}

fn subcommands(cx: &Context) -> Vec<DebugCommand> {
    let new = DebugCommand::new;
    let no_effect = "Has no effect: it tunes something that only Redis has.";
    let mut all = vec![
        new(
            "CONFIG-REWRITE-FORCE-ALL",
            2..=2,
            rewrite_config,
            "CONFIG REWRITE, with every setting.",
        ),
        new("DIGEST", 2..=2, digest::of_everything, "Gives a checksum of all the data."),
        new(
            "DIGEST-VALUE key [key ...]",
            2..=usize::MAX,
            digest::of_values,
            "Gives a checksum of each value.",
        ),
        new("ERROR text", 3..=3, error, "Answers with this error."),
        new("HELP", 2..=2, help, "Lists the subcommands."),
        new("LOG message", 3..=3, log_message, "Writes to the log."),
        new("OBJECT key", 3..=3, object, "Says how a value is stored."),
        new("PANIC", 2..=2, crash, "Crashes the server."),
        new("ASSERT", 2..=2, crash, "Crashes the server."),
        new("OOM", 2..=2, crash, "Crashes the server."),
        new("SEGFAULT", 2..=2, crash, "Crashes the server."),
        new("PAUSE-CRON <0 | 1>", 3..=3, pause_cron, "Stops or restarts periodic work."),
        new(
            "POPULATE count [prefix [size]]",
            3..=5,
            populate,
            "Makes strings, which are not sent to replicas.",
        ),
        new("PROTOCOL type", 3..=3, protocol, "Answers with a sample of a RESP3 type."),
        new(
            "SET-ACTIVE-EXPIRE <0 | 1>",
            3..=3,
            set_active_expire,
            "Stops or restarts the search for expired keys.",
        ),
        new(
            "SET-ALLOW-ACCESS-EXPIRED <0 | 1>",
            3..=3,
            allow_access_expired,
            "Has commands see expired keys and fields that are still there.",
        ),
        new("SLEEP seconds", 3..=3, sleep, "Holds every shard for this long."),
        new(
            "STRINGMATCH-TEST",
            2..=2,
            stringmatch_test,
            "Runs the pattern matcher on random input.",
        ),
        new("DICT-RESIZING <0 | 1>", 3..=3, accept, no_effect),
        new(
            "KEYSIZES-HIST-ASSERT <0 | 1>",
            3..=3,
            set_counter_verification,
            "Recounts keys and their sizes after each write, and crashes if a total differs.",
        ),
        new("QUICKLIST-PACKED-THRESHOLD size", 3..=3, accept, no_effect),
        new("REPLY-COPY-AVOIDANCE <0 | 1>", 3..=3, accept, no_effect),
        new("REPLYBUFFER setting value", 4..=4, accept, no_effect),
    ];
    all.extend(cx.shared.services.list_debug_commands());
    all
}

fn debug(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if !cx.config().enable_debug_command.allows(cx.client.peer.is_local()) {
        return Err(Error::new(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run \
             it from a local connection, otherwise you need to set this option in the configuration file, and \
             then restart the server.",
        ));
    }
    let subcommand = subcommands(cx).into_iter().find(|known| {
        known.usage.split(' ').next().is_some_and(|name| args[1].is(name))
            && known.argument_counts.contains(&args.len())
    });
    (subcommand.ok_or_else(|| subcommand_syntax_error(args))?.handler)(cx, args, reply)
}

fn help(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let mut all = subcommands(cx);
    all.sort_by_key(|subcommand| subcommand.usage);
    reply.array(1 + 2 * all.len());
    reply.status("DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:");
    for subcommand in all {
        reply.status(subcommand.usage);
        reply.status(format!("    {}", subcommand.summary));
    }
    Ok(())
}

fn accept(_: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.ok();
    Ok(())
}

fn crash(_: &mut Exclusive, args: Args, _: &mut Reply) -> Result<()> {
    panic!("DEBUG {} was called", args[1].to_ascii_uppercase().escape_ascii())
}

fn rewrite_config(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    rewrite_file(cx, true)?;
    accept(cx, args, reply)
}

fn error(_: &mut Exclusive, args: Args, _: &mut Reply) -> Result<()> {
    Err(Error::join(&[args[2]]))
}

fn log_message(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    log::warn!("DEBUG LOG: {}", String::from_utf8_lossy(args[2]));
    accept(cx, args, reply)
}

fn is_on(word: &[u8]) -> bool {
    parse_i64(word).is_some_and(|number| number != 0)
}

fn pause_cron(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    cx.update_routing(|routing| routing.skips_ticks = is_on(args[2]));
    accept(cx, args, reply)
}

fn set_active_expire(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    cx.update_routing(|routing| routing.sweeps_expired_keys = is_on(args[2]));
    accept(cx, args, reply)
}

fn allow_access_expired(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    cx.update_routing(|routing| routing.serves_expired_keys = is_on(args[2]));
    accept(cx, args, reply)
}

fn set_counter_verification(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let is_enabled = args[2].int()? != 0;
    cx.update_routing(|routing| routing.verifies_counters = is_enabled);
    accept(cx, args, reply)
}

fn sleep(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let seconds = parse_f64_lenient(args[2]).unwrap_or(0.0);
    let duration = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    // DEBUG SLEEP simulates a hung process, so the cluster bus must not answer either.
    cx.shared.services.cluster.iter().for_each(|cluster| cluster.sleep(duration));
    std::thread::sleep(duration);
    accept(cx, args, reply)
}

/// It sees a key that has expired and has not been deleted yet.
fn object(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    /// A DUMP payload's type, version and checksum.
    const FRAME_BYTES: usize = 1 + 2 + 8;
    let (_, entry) = cx.locate(args[2]).ok_or(Error::NO_SUCH_KEY)?;
    let address: *const u8 = match entry.value_ref() {
        ValueRef::Packed(bytes) => bytes.as_ptr(),
        ValueRef::Object(object) => std::ptr::from_ref(object).cast(),
    };
    let dump = payload::dump(entry.kind(), entry.value_ref(), cx.config().rdbcompression);
    reply.status(format!(
        "Value at:{address:p} refcount:1 encoding:{} serializedlength:{} lru:{} lru_seconds_idle:{}",
        encoding_of(entry),
        dump.len() - FRAME_BYTES,
        entry.access(),
        cx.access_clock().idle_seconds(entry.access()),
    ));
    Ok(())
}

fn populate(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    const MIN_ENTRY_BYTES: usize = 32;
    let amount = |text: &[u8]| usize::try_from(text.int()?).or(Err(Error::NOT_POSITIVE));
    let (count, prefix) = (amount(args[2])?, args.get(3).copied().unwrap_or(b"key"));
    let size = args.get(4).map_or(Ok(0), |size| amount(size))?;
    if cx.routing().is_loading {
        return Err(Error::new("LOADING Redis is loading the dataset in memory"));
    }
    let host = rustix::system::sysinfo();
    let needed_bytes = count.saturating_mul(size + prefix.len() + MIN_ENTRY_BYTES);
    if needed_bytes > host.totalram as usize * host.mem_unit as usize {
        return Err(Error::new("ERR OOM: those keys would not fit in this host's memory"));
    }
    let mut digits = itoa::Buffer::new();
    for number in 0..count {
        let number = digits.format(number).as_bytes();
        let (key, mut value) = ([prefix, b":", number].concat(), [b"value:", number].concat());
        if size > 0 {
            value.resize(size, 0);
        }
        if cx.find(&key, LookupMode::Write).is_none() {
            cx.overwrite(&key, None, NewValue::string(&value), Expiry::Never);
            cx.notify_observers(&key);
        }
    }
    // The journal wins over a snapshot at start-up, so it must have these keys too.
    cx.record_for(Destinations::JOURNAL, b"DEBUG", &args[1..]);
    accept(cx, args, reply)
}

fn protocol(_: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    match &args[2].to_ascii_lowercase()[..] {
        b"string" => reply.bulk("Hello World"),
        b"integer" => reply.integer(12345),
        b"double" => reply.double_text(b"3.141"),
        b"bignum" => reply.big_number(b"1234567999999999999999999999999999999"),
        b"null" => reply.null(),
        b"verbatim" => reply.verbatim(b"txt", "This is a verbatim\nstring"),
        name @ (b"true" | b"false") => reply.boolean(name == b"true"),
        name @ (b"array" | b"set") => {
            if name == b"set" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|number| reply.integer(number));
        }
        b"map" => {
            reply.map(3);
            for number in 0..3 {
                reply.integer(number);
                reply.boolean(number == 1);
            }
        }
        b"attrib" => {
            if reply.is_resp3() {
                reply.raw(b"|1\r\n$14\r\nkey-popularity\r\n*2\r\n$7\r\nkey:123\r\n:90\r\n");
            }
            reply.bulk("Some real reply following the attribute");
        }
        b"push" if reply.is_resp3() => {
            reply.bulk("Some real reply following the push reply");
            reply.push(2);
            reply.bulk("server-cpu-usage");
            reply.integer(42);
        }
        b"push" => return Err(Error::new("ERR RESP2 is not supported by this command")),
        _ => {
            return Err(Error::new(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
            ));
        }
    }
    Ok(())
}

fn stringmatch_test(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    const ALPHABET: &[u8] = b"ab*?[]^-\\";
    let mut rng = cx.home_shard().rng.fork();
    let mut text =
        || (0..rng.usize(..32)).map(|_| ALPHABET[rng.usize(..ALPHABET.len())]).collect::<Vec<_>>();
    (0..100_000).for_each(|_| _ = std::hint::black_box(glob::matches(&text(), &text())));
    reply.status("Apparently Redis did not crash: test passed");
    Ok(())
}

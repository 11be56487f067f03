//! Appending to a stream, and the settings that govern it.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::trim::{Removal, TrimOptions, XTRIM};
use super::{changed_state, create, event, parse, reply_id};
use crate::command::Command;
use crate::db::{Context, LookupMode};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::Element;
use crate::types::stream::{
    LargeStream, Limits, MAX_ENTRY_BYTES, Retention, Stream, StreamId, Trim,
};

pub fn commands() -> Vec<Command> {
    let update =
        |name, arity, handler, flags| Command::new(name, arity, handler, flags).key(1, "RW update");
    let grows = "write denyoom fast @stream";
    vec![
        update("xadd", -5, xadd, grows).quick(false).tips("nondeterministic_output").doc(
            "5.0.0",
            "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid] \
             [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]",
            "Appends an entry to a stream.",
        ),
        update("xsetid", -3, xsetid, grows)
            .doc("5.0.0", "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]", "Sets a stream's last ID and its counters."),
        update("xcfgset", -2, xcfgset, "write fast @stream")
            .doc("8.6.0", "key [IDMP-DURATION idmp-duration] [IDMP-MAXSIZE idmp-maxsize]", "Sets how long a stream remembers its producers' messages."),
        update("xidmprecord", 5, xidmprecord, grows)
            .doc("8.6.2", "key pid iid stream-id", "Ties a producer's message to an entry that exists."),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum RequestedId {
    Any,
    InMillisecond(u64),
    Exact(StreamId),
}

impl RequestedId {
    fn parse(text: &[u8]) -> Result<RequestedId> {
        match parse::split_id(text)? {
            (ms, Some(b"*")) => Ok(RequestedId::InMillisecond(ms)),
            _ => parse::id(text).map(RequestedId::Exact),
        }
    }

    #[inline]
    fn after(self, last_id: StreamId, now_ms: i64) -> Result<StreamId> {
        let next = last_id.successor().ok_or(Error::new(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self {
            RequestedId::Any => next.max(StreamId { ms: now_ms as u64, seq: 0 }),
            RequestedId::InMillisecond(ms) if ms == next.ms => next,
            RequestedId::InMillisecond(ms) => StreamId { ms, seq: 0 },
            RequestedId::Exact(id) => id,
        };
        Some(id).filter(|&id| id > last_id).ok_or(Error::new(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }
}

struct Addition<'a> {
    creates: bool,
    /// `IDMP producer message`, `IDMPAUTO producer`, or nothing.
    idempotence: Args<'a>,
    trim: Option<Trim>,
    id: RequestedId,
    fields: Args<'a>,
}

impl<'a> Addition<'a> {
    #[inline]
    fn parse(cx: &Context, args: Args<'a>) -> Result<Self> {
        let (mut creates, mut idempotence, mut id) = (true, &args[..0], RequestedId::Any);
        let (mut trim, mut options) = (TrimOptions::default(), Options(&args[2..]));
        loop {
            let remaining = options.rest();
            match options.next() {
                None | Some(b"*") => break,
                Some(option) if trim.take(option, &mut options)? => {}
                Some(option) if option.is("NOMKSTREAM") => creates = false,
                Some(text) => {
                    let Some(words) = parse_idempotence(remaining, !idempotence.is_empty())? else {
                        id = RequestedId::parse(text)?;
                        break;
                    };
                    (idempotence, options) = (words, Options(&remaining[words.len()..]));
                }
            }
        }
        if !idempotence.is_empty() && id != RequestedId::Any && !cx.is_replay() {
            return Err(Error::new(
                "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
            ));
        }
        let (trim, fields) = (trim.finish(cx, false)?, options.rest());
        if fields.is_empty() || fields.len() % 2 == 1 {
            return Err(Error::arity("xadd"));
        }
        if id == RequestedId::Exact(StreamId::MIN) {
            return Err(Error::new("ERR The ID specified in XADD must be greater than 0-0"));
        }
        Ok(Addition { creates, idempotence, trim, id, fields })
    }

    /// The producer, and what identifies this message among its others.
    #[inline]
    fn message(&self) -> Option<(&'a [u8], SmallVec<[u8; 48]>)> {
        match *self.idempotence {
            [_, producer, message] => Some((producer, SmallVec::from_slice(message))),
            [_, producer] => Some((producer, SmallVec::from_slice(&fingerprint(self.fields)))),
            _ => None,
        }
    }

    #[inline]
    fn append(&self, stream: &mut LargeStream, now_ms: i64, limits: Limits) -> Result<StreamId> {
        let id = self.id.after(stream.log.last_id, now_ms)?;
        if self.fields.iter().map(|text| text.len()).sum::<usize>() > MAX_ENTRY_BYTES {
            return Err(Error::new("ERR Elements are too large to be stored"));
        }
        let fields: SmallVec<[_; 16]> = self.fields.iter().map(|text| Element::new(text)).collect();
        stream.log.append(id, &fields, limits);
        Ok(id)
    }
}

/// The idempotence option that `words` start with, if they do.
fn parse_idempotence(words: Args, is_repeat: bool) -> Result<Option<Args>> {
    let option = match words {
        [name, _, _, ..] if name.is("IDMP") => &words[..3],
        [name, _, ..] if name.is("IDMPAUTO") => &words[..2],
        _ => return Ok(None),
    };
    Err(Error::new(match option {
        _ if is_repeat => "ERR syntax error, IDMP/IDMPAUTO specified multiple times",
        [_, b""] => "ERR syntax error, IDMPAUTO requires a non-empty producer ID",
        [_, b"", _] => "ERR syntax error, IDMP requires a non-empty producer ID",
        [_, _, b""] => "ERR syntax error, IDMP requires a non-empty idempotent ID",
        _ => return Ok(Some(option)),
    }))
}

/// 128 bits that stand for the pairs in `fields`, in whatever order. They are the same as Redis's,
/// since snapshots carry them.
fn fingerprint(fields: Args) -> [u8; 16] {
    let (mut sums, mut xors, mut bytes) = ([0_u64; 2], [0_u64; 2], SmallVec::<[u8; 256]>::new());
    for pair in fields.chunks(2) {
        bytes.clear();
        for part in [pair[0], &(pair[0].len() as u64).to_le_bytes(), pair[1]] {
            bytes.extend_from_slice(part);
        }
        let hash = xxh3_128(&bytes);
        for (at, half) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            (sums[at], xors[at]) = (sums[at].wrapping_add(half), xors[at] ^ half);
        }
    }
    let [low, high] = [0, 1].map(|at| u128::from(sums[at] ^ xors[1 - at].rotate_left(1)));
    (high << 64 | low).to_le_bytes()
}

/// XADD key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid]
/// [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]
fn xadd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, addition, now_ms, is_replay) =
        (args[1], Addition::parse(cx, args)?, cx.now_ms, cx.is_replay());
    let limits = Limits {
        node_max_bytes: cx.config().stream_node_max_bytes,
        node_max_entries: cx.config().stream_node_max_entries,
    };
    let mut writer = match cx.find(key, LookupMode::Write) {
        Some(key_handle) => cx.writer::<Stream>(key_handle)?,
        None if addition.creates => create(cx, key),
        None => {
            reply.null();
            return Ok(());
        }
    };
    let (stream, message) = (&mut *writer, addition.message());
    stream.producers.sweep(now_ms);
    if let Some((producer, message)) = &message
        && addition.id == RequestedId::Any
    {
        // A master leaves the `*` only in a repeat, whose record may have expired here since.
        let original = stream.producers.find(producer, message);
        if let Some(id) = original.or(is_replay.then_some(stream.log.last_id)) {
            stream.producers.duplicates = stream.producers.duplicates.wrapping_add(1);
            reply_id(reply, id);
            return Ok(());
        }
    }
    let id = addition.append(stream, now_ms, limits)?;
    if let Some((producer, message)) = &message {
        stream.producers.record(producer, message, id);
    }
    let removal = addition.trim.and_then(|trim| Removal::apply(stream, trim));
    cx.mark_modified(key, event("xadd"));
    if removal.is_some() {
        cx.notify(key, XTRIM);
    }
    let id = id.text();
    if cx.records_effects() {
        let rest = [addition.idempotence, &[&id], addition.fields];
        Removal::propagate(removal.as_ref(), cx, &args[..2], &rest);
    }
    reply.bulk(&*id);
    Ok(())
}

/// XSETID key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]
fn xsetid(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let too_small =
        |what: &str| Error::from(format!("ERR The ID specified in XSETID is smaller than {what}"));
    let (key, id, mut entries_added, mut max_deleted_id) =
        (args[1], parse::id(args[2])?, None, StreamId::MIN);
    let mut options = Options(&args[3..]);
    while let Some(option) = options.next() {
        if option.is("ENTRIESADDED") {
            entries_added =
                Some(parse::natural(options.value()?, "ERR entries_added must be positive")?);
        } else if option.is("MAXDELETEDID") {
            max_deleted_id = parse::id(options.value()?)?;
        } else {
            return Err(Error::SYNTAX);
        }
        if id < max_deleted_id {
            return Err(too_small("the provided max_deleted_entry_id"));
        }
    }
    let mut stream = cx.modify::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let log = &mut stream.log;
    if id < log.max_deleted_id {
        return Err(too_small("current max_deleted_entry_id"));
    }
    if log.last().is_some_and(|top| id < top.id) {
        return Err(too_small("the target stream top item"));
    }
    if entries_added.is_some_and(|added| added < log.len()) {
        return Err(Error::new(
            "ERR The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    log.last_id = id;
    log.entries_added = entries_added.unwrap_or(log.entries_added);
    if max_deleted_id != StreamId::MIN {
        log.max_deleted_id = max_deleted_id;
    }
    changed_state(cx, key, event("xsetid"));
    reply.ok();
    Ok(())
}

/// XCFGSET key [IDMP-DURATION idmp-duration] [IDMP-MAXSIZE idmp-maxsize]
fn xcfgset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let mut stream = cx.modify::<Stream>(args[1])?.ok_or(Error::NO_SUCH_KEY)?;
    let (mut duration_s, mut max_size, mut options) = (None, None, Options(&args[2..]));
    while let Some(option) = options.next() {
        let value = options.value()?;
        let (setting, name, max, unit) = match option {
            _ if option.is("IDMP-DURATION") => {
                (&mut duration_s, "IDMP-DURATION", Retention::MAX.duration_s, "seconds")
            }
            _ if option.is("IDMP-MAXSIZE") => {
                (&mut max_size, "IDMP-MAXSIZE", Retention::MAX.max_size, "entries")
            }
            _ => return Err(Error::SYNTAX),
        };
        if setting.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value = u32::try_from(value.int()?).ok().filter(|value| (1..=max).contains(value));
        *setting =
            Some(value.ok_or_else(|| format!("ERR {name} must be between 1 and {max} {unit}"))?);
    }
    if args.len() == 2 {
        return Err(Error::new("ERR At least one parameter must be specified"));
    }
    let old = stream.producers.retention();
    let is_change = stream.producers.set_retention(Retention {
        duration_s: duration_s.unwrap_or(old.duration_s),
        max_size: max_size.unwrap_or(old.max_size),
    });
    if is_change {
        cx.mark_metadata_modified(args[1], 1);
    }
    reply.ok();
    Ok(())
}

/// XIDMPRECORD key pid iid stream-id
fn xidmprecord(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (producer, message, id) = (args[2], args[3], parse::id(args[4])?);
    if producer.is_empty() {
        return Err(Error::new("ERR producer ID must be non-empty"));
    }
    if message.is_empty() {
        return Err(Error::new("ERR idempotent ID must be non-empty"));
    }
    let (now_ms, is_replay) = (cx.now_ms, cx.is_replay());
    let mut stream = cx.modify::<Stream>(args[1])?.ok_or(Error::NO_SUCH_KEY)?;
    stream.log.get(id).ok_or(Error::new("ERR No such message in stream"))?;
    stream.producers.sweep(now_ms);
    match stream.producers.find(producer, message) {
        Some(known) if known == id => {}
        Some(_) if !is_replay => {
            return Err(Error::new(
                "ERR IID already exists for this producer with a different stream ID",
            ));
        }
        _ => {
            stream.producers.record(producer, message, id);
            cx.mark_metadata_modified(args[1], 1);
        }
    }
    reply.ok();
    Ok(())
}

//! DUMP and RESTORE, whose payloads stock Redis and Valkey exchange with us.

use super::common::is_past;
use crate::command::Command;
use crate::db::{Context, Event, Expiry, LookupMode, expiry};
use crate::formats::rdb::payload::{self, Sealed};
use crate::formats::rdb::{Limits, Usage};
use crate::formats::usage::Stamps;
use crate::keyspace::NewValue;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};

/// In the server's state, for tests of damaged payloads.
#[derive(Default)]
pub struct SkipsChecksums(pub bool);

const RESTORE_SYNTAX: &str =
    "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]";

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("dump", 2, dump, "readonly @keyspace")
            .key(1, "RO access")
            .tips("nondeterministic_output")
            .doc("2.6.0", "key", "Encodes a key's value for RESTORE."),
        Command::new("restore", -4, restore, "write denyoom uses_clock @keyspace @dangerous")
            .key(1, "OW update")
            .doc("2.6.0", RESTORE_SYNTAX, "Makes a key from what DUMP returned."),
    ]
}

pub fn cluster_commands() -> Vec<Command> {
    vec![
        Command::new("restore-asking", -4, restore, "write denyoom asking @keyspace @dangerous")
            .key(1, "OW update")
            .doc("3.0.0", RESTORE_SYNTAX, "RESTORE, into a slot that is being imported."),
    ]
}

fn dump(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    match cx.find(args[1], LookupMode::Read).map(|key_handle| cx.entry(key_handle)) {
        Some(entry) => {
            reply.bulk(payload::dump(entry.kind(), entry.value_ref(), cx.config().rdbcompression))
        }
        None => reply.null(),
    }
    Ok(())
}

#[derive(Default)]
struct RestoreOptions {
    replace: bool,
    is_absolute: bool,
    usage: Option<Usage>,
}

impl RestoreOptions {
    fn parse(words: Args) -> Result<Self> {
        let (mut parsed, mut words) = (Self::default(), Options(words));
        while let Some(word) = words.next() {
            match parsed.usage {
                _ if word.is("replace") => parsed.replace = true,
                _ if word.is("absttl") => parsed.is_absolute = true,
                None | Some(Usage::IdleSeconds(_)) if word.is("idletime") => {
                    let seconds = words.value()?.int()?.try_into();
                    let seconds =
                        seconds.or(Err(Error::new("ERR Invalid IDLETIME value, must be >= 0")))?;
                    parsed.usage = Some(Usage::IdleSeconds(seconds));
                }
                None | Some(Usage::Frequency(_)) if word.is("freq") => {
                    let count = words.value()?.int()?.try_into();
                    let count = count
                        .or(Err(Error::new("ERR Invalid FREQ value, must be >= 0 and <= 255")))?;
                    parsed.usage = Some(Usage::Frequency(count));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(parsed)
    }
}

fn restore(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, options) = (args[1], RestoreOptions::parse(&args[4..])?);
    let key_handle = cx.find(key, LookupMode::Peek);
    if key_handle.is_some() && !options.replace {
        return Err(Error::new("BUSYKEY Target key name already exists."));
    }
    let expiry_ms = match args[2].int()? {
        ..0 => return Err(Error::new("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        ttl_ms => Some(if options.is_absolute { ttl_ms } else { ttl_ms.saturating_add(cx.now_ms) }),
    };
    let skips_checksum = matches!(cx.global().extensions.get(), Some(SkipsChecksums(true)));
    let sealed = Sealed::open(args[3], !skips_checksum)
        .ok_or(Error::new("ERR DUMP payload version or checksum are wrong"))?;
    cx.home_shard().stats.validated_payloads += 1;
    let mut value = sealed.value(Limits::from(cx.config())).map_err(|error| {
        log::debug!("RESTORE refuses a payload: {error}");
        Error::new("ERR Bad data format")
    })?;
    reply.ok();
    if expiry_ms.is_some_and(|expiry_ms| is_past(cx, expiry_ms)) {
        if cx.delete(key) {
            expiry::propagate_deletion(cx, key, cx.config().lazyfree_lazy_server_del);
        }
        return Ok(());
    }
    let old_kind = key_handle.map(|key_handle| cx.entry(key_handle).kind());
    // Whatever the key was, the restored one is new.
    key_handle.into_iter().for_each(|key_handle| cx.remove(key_handle));
    let kind = value.kind;
    cx.overwrite(key, None, NewValue::take(&mut value), Expiry::from(expiry_ms));
    if let Some((key_handle, _)) = options.usage.and_then(|_| cx.locate(key)) {
        let stamp = Stamps::new(cx.config(), cx.now_ms).stamp(options.usage);
        cx.edit(key_handle).set_access(stamp);
    }
    cx.mark_modified(key, Event::generic("restore"));
    if let Some(old_kind) = old_kind {
        cx.notify_overwritten(key, old_kind != kind);
    }
    if let Some(expiry_ms) = expiry_ms.filter(|_| !options.is_absolute) {
        let mut digits = itoa::Buffer::new();
        cx.propagate(
            &[&args[..2], &[digits.format(expiry_ms).as_bytes()], &args[3..], &[b"ABSTTL"]]
                .concat(),
        );
    }
    Ok(())
}

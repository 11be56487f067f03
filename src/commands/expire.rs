//! Setting and reading when keys expire.

use super::common::{TimeForm, invalid_expire_time, is_past};
use crate::command::Command;
use crate::db::{Context, Event, Expiry, KeyHandle, LookupMode, expiry};
use crate::resp::{Arg, Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    use TimeForm::*;
    let setter = |name, handler| {
        Command::new(name, -3, handler, "write fast uses_clock @keyspace").key(1, "RW update")
    };
    let getter = |name, handler| {
        Command::new(name, 2, handler, "readonly fast uses_clock @keyspace").key(1, "RO access")
    };
    vec![
        setter("expire", |cx, args, reply| expire(cx, args, reply, Seconds)).doc(
            "1.0.0",
            "key seconds [NX | XX | GT | LT]",
            "Has a key expire in some seconds.",
        ),
        setter("pexpire", |cx, args, reply| expire(cx, args, reply, Millis)).doc(
            "2.6.0",
            "key milliseconds [NX | XX | GT | LT]",
            "Has a key expire in some milliseconds.",
        ),
        setter("expireat", |cx, args, reply| expire(cx, args, reply, AtSeconds)).doc(
            "1.2.0",
            "key unix-time-seconds [NX | XX | GT | LT]",
            "Has a key expire at a given second.",
        ),
        setter("pexpireat", |cx, args, reply| expire(cx, args, reply, AtMillis)).doc(
            "2.6.0",
            "key unix-time-milliseconds [NX | XX | GT | LT]",
            "Has a key expire at a given millisecond.",
        ),
        getter("ttl", |cx, args, reply| ttl(cx, args, reply, Seconds))
            .tips("nondeterministic_output")
            .doc("1.0.0", "key", "Gives the seconds that a key has left."),
        getter("pttl", |cx, args, reply| ttl(cx, args, reply, Millis))
            .tips("nondeterministic_output")
            .doc("2.6.0", "key", "Gives the milliseconds that a key has left."),
        getter("expiretime", |cx, args, reply| ttl(cx, args, reply, AtSeconds)).doc(
            "7.0.0",
            "key",
            "Gives the second at which a key expires.",
        ),
        getter("pexpiretime", |cx, args, reply| ttl(cx, args, reply, AtMillis)).doc(
            "7.0.0",
            "key",
            "Gives the millisecond at which a key expires.",
        ),
        Command::new("persist", 2, persist, "write fast @keyspace").key(1, "RW update").doc(
            "2.2.0",
            "key",
            "Stops a key from expiring.",
        ),
    ]
}

/// Changes when a key expires, if it exists, and announces and journals that.
pub fn apply_expiry(cx: &mut Context, key: &[u8], key_handle: Option<KeyHandle>, expiry: Expiry) {
    let Some(key_handle) = key_handle else { return };
    match expiry {
        Expiry::AtMs(expiry_ms) if is_past(cx, expiry_ms) => {
            cx.delete(key);
            expiry::propagate_deletion(cx, key, cx.config().lazyfree_lazy_expire);
        }
        Expiry::AtMs(expiry_ms) => {
            cx.edit(key_handle).set_expiry(Some(expiry_ms));
            cx.mark_modified(key, Event::EXPIRE);
            cx.propagate(&[b"PEXPIREAT", key, itoa::Buffer::new().format(expiry_ms).as_bytes()]);
        }
        Expiry::Never if cx.entry(key_handle).expiry_ms().is_some() => {
            cx.edit(key_handle).set_expiry(None);
            cx.mark_modified(key, Event::PERSIST);
            cx.propagate(&[b"PERSIST", key]);
        }
        Expiry::Never | Expiry::Keep => {}
    }
}

fn expire(cx: &mut Context, args: Args, reply: &mut Reply, form: TimeForm) -> Result<()> {
    let mut given = [false; 4];
    for word in &args[3..] {
        let at = ["NX", "XX", "GT", "LT"].iter().position(|option| word.is(option));
        given[at.ok_or_else(|| Error::join(&[b"ERR Unsupported option ", word]))?] = true;
    }
    let [if_none, if_some, if_later, if_sooner] = given;
    if if_none && (if_some || if_later || if_sooner) {
        return Err(Error::new(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if if_later && if_sooner {
        return Err(Error::new("ERR GT and LT options at the same time are not compatible"));
    }
    let new_ms =
        form.to_unix_ms(args[2].int()?, cx.now_ms).ok_or_else(|| invalid_expire_time(args))?;
    let key_handle = cx.find(args[1], LookupMode::Write).filter(|&key_handle| {
        match cx.entry(key_handle).expiry_ms() {
            None => !if_some && !if_later,
            Some(old_ms) => {
                !if_none && (!if_later || new_ms > old_ms) && (!if_sooner || new_ms < old_ms)
            }
        }
    });
    apply_expiry(cx, args[1], key_handle, Expiry::AtMs(new_ms));
    reply.count(key_handle.is_some().into());
    Ok(())
}

fn persist(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = cx
        .find(args[1], LookupMode::Write)
        .filter(|&key_handle| cx.entry(key_handle).expiry_ms().is_some());
    apply_expiry(cx, args[1], key_handle, Expiry::Never);
    reply.count(key_handle.is_some().into());
    Ok(())
}

fn ttl(cx: &mut Context, args: Args, reply: &mut Reply, form: TimeForm) -> Result<()> {
    let rounded_seconds = |ms: i64| ((ms as u64 + 500) / 1000) as i64;
    reply.integer(
        match (
            cx.find(args[1], LookupMode::Inspect)
                .map(|key_handle| cx.entry(key_handle).expiry_ms()),
            form,
        ) {
            (None, _) => -2,
            (Some(None), _) => -1,
            (Some(Some(expiry_ms)), TimeForm::Seconds) => {
                rounded_seconds((expiry_ms - cx.now_ms).max(0))
            }
            (Some(Some(expiry_ms)), TimeForm::Millis) => (expiry_ms - cx.now_ms).max(0),
            (Some(Some(expiry_ms)), TimeForm::AtSeconds) => rounded_seconds(expiry_ms),
            (Some(Some(expiry_ms)), TimeForm::AtMillis) => expiry_ms,
        },
    );
    Ok(())
}

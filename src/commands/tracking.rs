//! The CLIENT subcommands for client-side caching.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::client::{ClientFlags, Tracker, TrackingMode, tracking};
use crate::command::{Command, LockScope};
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};

pub fn commands() -> Vec<Command> {
    let flags = "noscript loading stale @connection";
    let command = |name, arity, handler| Command::new(name, arity, handler, flags);
    vec![
        Command::exclusive("client|tracking", -3, tracking, flags)
            .doc("6.0.0", "<ON | OFF> [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", "Has the server say when keys that the client may have cached change."),
        command("client|caching", 3, caching).lock_scope(LockScope::Session)
            .doc("6.0.0", "<YES | NO>", "Says whether the next command's keys are to be tracked."),
        command("client|getredir", 2, getredir).doc("6.0.0", "", "Names the client that gets this one's invalidations."),
        command("client|trackinginfo", 2, trackinginfo).lock_scope(LockScope::Session).doc("6.2.0", "", "Describes how this client is tracked."),
    ]
}

fn tracker<'a>(cx: &'a Context) -> Option<&'a Tracker> {
    cx.global().trackers.by_client.get(&cx.client.address.id)
}

fn tracking(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut redirect, mut prefixes, mut given) = (None, Vec::new(), [false; 4]);
    let mut options = Options(&args[3..]);
    while let Some(word) = options.next() {
        if word.is("REDIRECT") {
            let id = options.value()?;
            if redirect.is_some() {
                return Err(Error::new("ERR A client can only redirect to a single other client"));
            }
            let target = cx.shared.clients.lock().get(&(id.int()? as u64)).cloned();
            redirect = Some(
                target
                    .ok_or(Error::new("ERR The client ID you want redirect to does not exist"))?,
            );
        } else if word.is("PREFIX") {
            prefixes.push(options.value()?);
        } else {
            given[["BCAST", "OPTIN", "OPTOUT", "NOLOOP"]
                .iter()
                .position(|name| word.is(name))
                .ok_or(Error::SYNTAX)?] = true;
        }
    }
    let [broadcasts, opts_in, opts_out, skips_own_changes] = given;
    if args[2].is("ON") {
        if !broadcasts && !prefixes.is_empty() {
            return Err(Error::new("ERR PREFIX option requires BCAST mode to be enabled"));
        }
        let mode = choose_mode(tracker(cx).map(|old| old.mode), broadcasts, opts_in, opts_out)?;
        check_overlaps(tracker(cx), &prefixes)?;
        if broadcasts && prefixes.is_empty() {
            prefixes.push(b"");
        }
        let prefixes = prefixes.into_iter().map(Box::from).collect();
        tracking::start_tracking(
            cx,
            Tracker {
                client: Arc::clone(cx.client),
                mode,
                prefixes,
                redirect,
                skips_own_changes,
                is_redirect_broken: false.into(),
            },
        );
    } else if args[2].is("OFF") {
        tracking::stop_tracking(cx);
    } else {
        return Err(Error::SYNTAX);
    }
    reply.ok();
    Ok(())
}

fn choose_mode(
    old: Option<TrackingMode>,
    broadcasts: bool,
    opts_in: bool,
    opts_out: bool,
) -> Result<TrackingMode> {
    use TrackingMode::*;
    let cannot_switch = |what| {
        let how = "before disabling tracking for this client, and then re-enabling it with a different mode.";
        Err(format!("ERR You can't switch {what} {how}").into())
    };
    match (broadcasts, opts_in, opts_out, old) {
        (.., Some(old)) if broadcasts != (old == Broadcast) => cannot_switch("BCAST mode on/off"),
        (true, false, false, _) => Ok(Broadcast),
        (true, ..) => Err(Error::new("ERR OPTIN and OPTOUT are not compatible with BCAST")),
        (_, true, true, _) => {
            Err(Error::new("ERR You can't specify both OPTIN mode and OPTOUT mode"))
        }
        (_, true, _, Some(OptOut)) | (_, _, true, Some(OptIn)) => {
            cannot_switch("OPTIN/OPTOUT mode")
        }
        (_, true, ..) => Ok(OptIn),
        (_, _, true, _) => Ok(OptOut),
        _ => Ok(All),
    }
}

fn check_overlaps(old: Option<&Tracker>, prefixes: &[&[u8]]) -> Result<()> {
    for (at, &prefix) in prefixes.iter().enumerate() {
        let existing =
            old.into_iter().flat_map(|old| &old.prefixes).map(|other| (&other[..], "an existing"));
        let mut others =
            existing.chain(prefixes[at + 1..].iter().map(|&other| (other, "another provided")));
        if let Some((other, which)) =
            others.find(|(other, _)| other.starts_with(prefix) || prefix.starts_with(other))
        {
            let rule = b"'. Prefixes for a single client must not overlap.";
            return Err(Error::join(&[
                b"ERR Prefix '",
                prefix,
                b"' overlaps with ",
                which.as_bytes(),
                b" prefix '",
                other,
                rule,
            ]));
        }
    }
    Ok(())
}

fn caching(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let untracked = "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled";
    let mode = tracker(cx).ok_or(Error::new(untracked))?.mode;
    let (word, needed, name) = match args[2] {
        word if word.is("YES") => ("YES", TrackingMode::OptIn, "OPTIN"),
        word if word.is("NO") => ("NO", TrackingMode::OptOut, "OPTOUT"),
        _ => return Err(Error::SYNTAX),
    };
    if mode != needed {
        return Err(format!(
            "ERR CLIENT CACHING {word} is only valid when tracking is enabled in {name} mode."
        )
        .into());
    }
    cx.update_client_state(|mode| mode.flags |= ClientFlags::CACHING);
    reply.ok();
    Ok(())
}

fn getredir(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(Tracker::redirect_id(tracker(cx)));
    Ok(())
}

fn trackinginfo(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    let (tracker, was_asked) = (tracker(cx), cx.client_state.flags.contains(ClientFlags::CACHING));
    let mut flags = match tracker.map(|tracker| tracker.mode) {
        None => vec!["off"],
        Some(TrackingMode::All) => vec!["on"],
        Some(TrackingMode::Broadcast) => vec!["on", "bcast"],
        Some(TrackingMode::OptIn) => {
            ["on", "optin", "caching-yes"][..2 + usize::from(was_asked)].to_vec()
        }
        Some(TrackingMode::OptOut) => {
            ["on", "optout", "caching-no"][..2 + usize::from(was_asked)].to_vec()
        }
    };
    flags.extend(tracker.filter(|tracker| tracker.skips_own_changes).map(|_| "noloop"));
    flags.extend(
        tracker
            .filter(|tracker| tracker.is_redirect_broken.load(Relaxed))
            .map(|_| "broken_redirect"),
    );
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("redirect");
    reply.integer(Tracker::redirect_id(tracker));
    reply.bulk("prefixes");
    reply.bulks(tracker.into_iter().flat_map(|tracker| &tracker.prefixes).collect::<Vec<_>>());
    Ok(())
}

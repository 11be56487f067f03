//! HELLO and CLIENT.

use super::session::ReplyMode;
use super::{Service, Session};
use crate::commands::client::selection::{Candidate, Class, Filter, Listing, report_kill};
use crate::commands::client::{parse_pause, set_library};
use crate::commands::connection::{Hello, check_client_name};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::sentinel::machine::Ms;

pub fn hello(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let hello = Hello::parse(args, reply.protocol)?;
    if let Some((user, password)) = hello.login {
        cx.log_in(user, password)?;
    }
    let session = cx.session();
    if !session.is_authenticated {
        return Err(Hello::NEEDS_AUTH);
    }
    if let Some(name) = hello.name {
        session.name = name.to_vec();
    }
    hello.greet(session.id, &[["mode", "sentinel"]], reply);
    Ok(())
}

pub fn id(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(cx.caller as i64);
    Ok(())
}

pub fn get_name(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(Some(&cx.session().name).filter(|name| !name.is_empty()));
    Ok(())
}

pub fn set_name(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    cx.session().name = check_client_name(args[2])?.to_vec();
    reply.ok();
    Ok(())
}

pub fn set_info(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let session = cx.session();
    set_library([&mut session.library_name, &mut session.library_version], args, reply)
}

pub fn info(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    let now = cx.sentinel.env.now;
    reply.verbatim(b"txt", cx.session().describe(now) + "\n");
    Ok(())
}

fn matches(filter: &Filter, session: &Session, caller: u64, now: Ms) -> bool {
    filter.matches(&Candidate {
        id: session.id,
        is_caller: session.id == caller,
        class: if session.is_subscribed() { Class::Subscriber } else { Class::Normal },
        user: session.user.id(),
        names: &|| [session.endpoints.remote.clone(), session.endpoints.local.clone()],
        age_seconds: (now - session.opened_at) / 1000,
    })
}

pub fn list(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (listing, now) = (Listing::parse(args)?, cx.sentinel.env.now);
    let sessions = cx.sessions.values().filter(|session| match &listing {
        Listing::Matching(filter) => matches(filter, session, cx.caller, now),
        Listing::Ids(ids) => ids.contains(&(session.id as i64)),
    });
    reply.verbatim(b"txt", sessions.map(|it| it.describe(now) + "\n").collect::<String>());
    Ok(())
}

pub fn kill(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (filter, caller, now) = (Filter::of_kill(&cx.acl, args)?, cx.caller, cx.sentinel.env.now);
    report_kill(args, cx.dismiss(|session| matches(&filter, session, caller, now)), reply)
}

pub fn reply_mode(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let mode = &mut cx.session().reply_mode;
    *mode = match &args[2].to_ascii_lowercase()[..] {
        b"on" => ReplyMode::On,
        b"skip" if *mode != ReplyMode::Off => ReplyMode::Skip,
        b"skip" | b"off" => ReplyMode::Off,
        _ => return Err(Error::SYNTAX),
    };
    reply.ok();
    Ok(())
}

pub fn no_evict(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    if !args[2].is("on") && !args[2].is("off") {
        return Err(Error::SYNTAX);
    }
    cx.session().is_unevictable = args[2].is("on");
    reply.ok();
    Ok(())
}

pub fn pause(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let pause = parse_pause(args, cx.sentinel.env.now)?;
    // A Sentinel has no write commands to hold.
    if pause.includes_reads {
        cx.paused_until = pause.until_ms;
    }
    reply.ok();
    Ok(())
}

pub fn unpause(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    cx.paused_until = cx.sentinel.env.now;
    reply.ok();
    Ok(())
}

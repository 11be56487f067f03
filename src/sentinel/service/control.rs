//! The commands that change what a Sentinel watches, believes or does.

use super::Service;
use crate::config::Permit;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::sentinel::machine::{
    CrashPoints, Env, Group, HELLO_CHANNEL, Level, OptionError, Options, Who, Words, text, word,
};
use crate::util::glob;

/// What `SENTINEL CONFIG` covers, in the order in which it lists them.
const GLOBAL_SETTINGS: [&str; 7] = [
    "resolve-hostnames",
    "announce-hostnames",
    "announce-ip",
    "announce-port",
    "sentinel-user",
    "sentinel-pass",
    "loglevel",
];

fn refuse_control_characters(what: &str, value: &[u8]) -> Result<()> {
    match value.iter().any(u8::is_ascii_control) {
        true => Err(format!("ERR {what} must not contain control characters").into()),
        false => Ok(()),
    }
}

fn unknown_option(subcommand: &str, option: &[u8]) -> Error {
    let option = text(option);
    format!("ERR Unknown option or number of arguments for SENTINEL {subcommand} '{option}'").into()
}

fn bad_value(subcommand: &str, option: &[u8], value: &[u8]) -> Error {
    let (option, value) = (text(option), text(value));
    format!("ERR Invalid argument '{value}' for SENTINEL {subcommand} '{option}'").into()
}

/// SENTINEL MONITOR name host port quorum
pub fn monitor(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let quorum = args[5].int().or(Err(Error::new("ERR Invalid quorum")))?;
    let port = args[4].int().or(Err(Error::new("ERR Invalid port")))?;
    if quorum <= 0 {
        return Err(Error::new("ERR Quorum must be 1 or greater."));
    }
    refuse_control_characters("Master name", args[2])?;
    let Some(mut address) = cx.sentinel.env.locate(&text(args[3]), 0) else {
        cx.must_retry = true;
        return Ok(());
    };
    address.ip.ok_or(Error::new("ERR Invalid IP address or hostname specified"))?;
    address.port = port.try_into().or(Err(Error::new("ERR Invalid port number.")))?;
    cx.sentinel.monitor(&text(args[2]), address, quorum).map_err(|why| format!("ERR {why}"))?;
    let (group, env) = cx.group(args[2])?;
    group.announce_monitoring(env);
    cx.save_and_confirm(reply)
}

pub fn remove(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    group.event(env, Level::Warning, "-monitor", Who::Master);
    cx.sentinel.groups.remove(&text(args[2]));
    cx.save_and_confirm(reply)
}

pub fn reset(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let groups = cx.sentinel.groups.values_mut();
    let groups = groups.filter(|group| glob::matches(args[2], group.name.as_bytes()));
    reply.count(groups.map(|group| group.reset(&mut cx.sentinel.env)).count());
    Ok(())
}

pub fn failover(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    group.force_failover(env).map_err(Error::new)?;
    log::info!("Executing user requested FAILOVER of '{}'", group.name);
    reply.ok();
    Ok(())
}

pub fn flush_config(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    cx.has_unsaved_settings = true;
    cx.save_and_confirm(reply)
}

/// SENTINEL IS-MASTER-DOWN-BY-ADDR host port epoch candidate|*
pub fn is_master_down(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (port, epoch) = (args[3].int()?, args[4].int()?);
    let name = port.try_into().ok().and_then(|port| cx.sentinel.group_at(&text(args[2]), port));
    let is_election = args[5] != b"*";
    let (mut is_down, mut vote) = (false, (None, 0));
    if let Some(name) = name {
        if is_election {
            let (group, env) = cx.group(name.as_bytes())?;
            group.vote(env, epoch.max(0) as u64, &text(args[5]));
            cx.save_if_needed();
        }
        let group = &cx.sentinel.groups[&name];
        is_down = group.reports_down(&cx.sentinel.env);
        vote = if is_election { group.saved_vote() } else { vote };
    }
    reply.array(3);
    reply.integer(is_down.into());
    reply.bulk(vote.0.unwrap_or("*"));
    reply.integer(vote.1 as i64);
    Ok(())
}

/// PUBLISH, by which other Sentinels say hello.
pub fn publish(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    if args[1] != HELLO_CHANNEL.as_bytes() {
        return Err(Error::new("ERR Only HELLO messages are accepted by Sentinel instances."));
    }
    cx.sentinel.hello(&text(args[2]));
    reply.integer(1);
    Ok(())
}

/// SENTINEL SET name option value …. The options before a bad one stay in effect.
pub fn set(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    let mut rest = &args[3..];
    while let Some(&option) = rest.split_off_first() {
        let width = Options::width(&text(option).to_ascii_lowercase());
        let values = rest.split_off(..width).ok_or_else(|| unknown_option("SET", option))?;
        set_option(group, env, option, values.iter().map(|value| value.to_vec()).collect())?;
    }
    cx.save_and_confirm(reply)
}

fn set_option(group: &mut Group, env: &mut Env, option: &[u8], values: Words) -> Result<()> {
    let name = text(option).to_ascii_lowercase();
    match name.as_str() {
        "notification-script" | "client-reconfig-script" if !env.globals.allows_script_changes => {
            return Err(Error::new(
                "ERR Reconfiguration of scripts path is denied for security reasons. Check the \
                 deny-scripts-reconfig configuration directive in your Sentinel configuration",
            ));
        }
        "notification-script" | "client-reconfig-script" => {
            refuse_control_characters(&name, &values[0])?;
        }
        "rename-command" => {
            refuse_control_characters("rename-command arguments", &values.concat())?
        }
        _ => {}
    }
    group.options.set(&name, &values, env.is_runnable).map_err(|error| match error {
        OptionError::Unknown => unknown_option("SET", option),
        OptionError::BadValue(index) => bad_value("SET", option, &values[index]),
        OptionError::Refused(why) => format!("ERR {why}").into(),
    })?;
    env.unsaved = true;
    if name.starts_with("auth-") {
        let servers = [&group.master].into_iter().chain(&group.replicas);
        servers.for_each(|global| env.redial(global.node.probe));
    }
    let shown = if name == "auth-pass" { "******".into() } else { text(&values.join(&b' ')) };
    let change = format!("{} {shown}", text(option));
    group.event_with(env, Level::Warning, "+set", Who::Master, &change);
    Ok(())
}

pub fn config(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    if args[2].is("get") {
        config_get(cx, &args[3..], reply);
        Ok(())
    } else if args[2].is("set") && args.len() >= 5 {
        config_set(cx, &args[3..], reply)
    } else {
        Err(Error::new(
            "ERR Only SENTINEL CONFIG GET <param> [<param> <param> ...] / SET <param> <value> \
             [<param> <value> ...] are supported.",
        ))
    }
}

fn config_get(cx: &Service, patterns: Args, reply: &mut Reply) {
    let values = cx.sentinel.env.globals.values().into_iter();
    let values = values.chain([("loglevel", word(cx.config.loglevel.name()))]);
    let mut left: Vec<_> = values.filter(|(name, _)| GLOBAL_SETTINGS.contains(name)).collect();
    let mut found = Vec::new();
    for pattern in patterns {
        found.extend(
            left.extract_if(.., |(name, _)| glob::matches_any_case(pattern, name.as_bytes())),
        );
    }
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// Sets every name to its value, or none of them.
fn config_set(cx: &mut Service, pairs: Args, reply: &mut Reply) -> Result<()> {
    let (mut globals, mut config) = (cx.sentinel.env.globals.clone(), cx.config.clone());
    let mut seen = Vec::new();
    for pair in pairs.chunks(2) {
        let given = text(pair[0]);
        let name = GLOBAL_SETTINGS.into_iter().find(|name| pair[0].is(name));
        let name = name.ok_or(format!("ERR Invalid argument '{given}' to SENTINEL CONFIG SET"))?;
        if seen.contains(&name) {
            return Err(format!("ERR Duplicate argument '{given}' to SENTINEL CONFIG SET").into());
        }
        seen.push(name);
        let value = *pair.get(1).ok_or(format!("ERR Missing argument '{given}' value"))?;
        let is_valid = match name {
            "loglevel" => config.set(&[(pair[0], value)], Permit::default()).is_ok(),
            _ => globals.set(name, value).is_ok(),
        };
        if !is_valid {
            let value = text(value);
            return Err(
                format!("ERR Invalid value '{value}' to SENTINEL CONFIG SET '{given}'").into()
            );
        }
        if name == "announce-ip" {
            refuse_control_characters(&format!("'{given}'"), value)?;
        }
    }
    (cx.sentinel.env.globals, cx.config) = (globals, config);
    cx.has_unsaved_settings |= seen.contains(&"loglevel");
    crate::process::apply(&cx.config);
    if seen.iter().any(|name| name.starts_with("sentinel-")) {
        let peers = cx.sentinel.groups.values().flat_map(|group| &group.peers);
        peers.for_each(|peer| cx.sentinel.env.redial(peer.node.probe));
    }
    cx.save_and_confirm(reply)
}

/// SENTINEL DEBUG [period milliseconds …]
pub fn debug(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let mut periods = cx.sentinel.env.timing.by_name();
    if args.len() == 2 {
        reply.map(periods.len());
        for (name, ms) in periods {
            reply.bulk(name);
            reply.bulk_integer(*ms);
        }
        return Ok(());
    }
    for pair in args[2..].chunks(2) {
        let period = periods.iter_mut().find(|(name, _)| pair[0].is(name));
        let ((_, ms), value) =
            period.zip(pair.get(1)).ok_or_else(|| unknown_option("DEBUG", pair[0]))?;
        **ms = value.at_least(1, bad_value("DEBUG", pair[0], value))? as i64;
    }
    reply.ok();
    Ok(())
}

pub fn simulate_failure(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let names = ["crash-after-election", "crash-after-promotion"];
    let points = &mut cx.sentinel.env.crash_points;
    *points = CrashPoints::default();
    for arg in &args[2..] {
        match names.iter().position(|name| arg.is(name)) {
            Some(0) => points.after_election = true,
            Some(_) => points.after_promotion = true,
            None if arg.is("help") => {
                reply.bulks(names);
                return Ok(());
            }
            None => return Err(Error::new("ERR Unknown failure simulation specified")),
        }
        log::warn!("Failure simulation is on: {}", text(arg));
    }
    reply.ok();
    Ok(())
}

pub fn shutdown(cx: &mut Service, args: Args, _: &mut Reply) -> Result<()> {
    let has = |flag| args[1..].iter().any(|arg| arg.is(flag));
    let flags = ["nosave", "save", "now", "force", "abort"];
    let are_known = args[1..].iter().all(|arg| flags.iter().any(|flag| arg.is(flag)));
    if !are_known || (has("abort") && args.len() > 2) || (has("save") && has("nosave")) {
        return Err(Error::SYNTAX);
    }
    if has("abort") {
        return Err(Error::new("ERR No shutdown in progress."));
    }
    cx.is_stopping = true;
    Ok(())
}

//! INFO: the sections that a Sentinel has, with the fields that mean something for one.

use std::collections::BTreeSet;

use super::{Service, Session};
use crate::acl::Reason;
use crate::metrics::info::{Lines, process_lines};
use crate::resp::{Arg, Args, Reply, Result};

type Section = fn(&Service, &mut Lines);

const SECTIONS: [(&str, Section); 5] = [
    ("Server", server),
    ("Clients", clients),
    ("Stats", stats),
    ("CPU", cpu),
    ("Sentinel", sentinel),
];

pub fn info(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let is_named = |name| args[1..].iter().any(|arg| arg.is(name));
    let wants_all = args.len() == 1 || ["all", "default", "everything"].into_iter().any(is_named);
    let mut lines = Lines::default();
    for (title, write) in SECTIONS.iter().filter(|(title, _)| wants_all || is_named(title)) {
        lines.begin_section(title);
        write(cx, &mut lines);
    }
    reply.bulk(lines.0);
    Ok(())
}

fn server(cx: &Service, lines: &mut Lines) {
    process_lines(&cx.config, "sentinel", &cx.run_id, cx.sentinel.env.age(cx.started_at), lines);
    lines.add("multiplexing_api", "epoll");
}

fn clients(cx: &Service, lines: &mut Lines) {
    let count = |is: fn(&Session) -> bool| cx.sessions.values().filter(|s| is(s)).count();
    lines.add("connected_clients", cx.sessions.len());
    lines.add("maxclients", cx.config.maxclients);
    lines.add("blocked_clients", count(|session| session.is_waiting));
    lines.add("pubsub_clients", count(Session::is_subscribed));
}

fn stats(cx: &Service, lines: &mut Lines) {
    let distinct = |of: fn(&Session) -> &BTreeSet<Vec<u8>>| {
        cx.sessions.values().flat_map(of).collect::<BTreeSet<_>>().len()
    };
    lines.add("total_connections_received", cx.stats.connections);
    lines.add("total_commands_processed", cx.stats.commands);
    lines.add("total_net_input_bytes", cx.stats.input_bytes);
    lines.add("total_net_output_bytes", cx.stats.output_bytes);
    lines.add("rejected_connections", cx.stats.rejected_connections);
    lines.add("pubsub_channels", distinct(|session| &session.channels));
    lines.add("pubsub_patterns", distinct(|session| &session.patterns));
    lines.add("total_error_replies", cx.stats.errors);
    lines.add("acl_access_denied_auth", cx.acl_log.total(Reason::Auth));
    lines.add("acl_access_denied_cmd", cx.acl_log.total(Reason::Command));
    lines.add("acl_access_denied_channel", cx.acl_log.total(Reason::Channel));
}

fn cpu(_: &Service, lines: &mut Lines) {
    for (name, seconds) in crate::process::cpu_seconds() {
        lines.add(name, format_args!("{seconds:.6}"));
    }
}

fn sentinel(cx: &Service, lines: &mut Lines) {
    let env = &cx.sentinel.env;
    let tilt_seconds = env.tilt_since.map_or(-1, |since| env.age(since) / 1000);
    let crash_flags =
        u8::from(env.crash_points.after_election) | u8::from(env.crash_points.after_promotion) << 1;
    lines.add("sentinel_masters", cx.sentinel.groups.len());
    lines.add("sentinel_tilt", u8::from(env.tilt_since.is_some()));
    lines.add("sentinel_tilt_since_seconds", tilt_seconds);
    lines.add("sentinel_total_tilt", env.tilts);
    lines.add("sentinel_running_scripts", env.scripts.running());
    lines.add("sentinel_scripts_queue_length", env.scripts.jobs.len());
    lines.add("sentinel_simulate_failure_flags", crash_flags);
    for (index, group) in cx.sentinel.groups.values().enumerate() {
        let master = &group.master.node;
        let status = match group.agreed_down_since {
            Some(_) => "odown",
            None if master.is_down => "sdown",
            None => "ok",
        };
        let summary = format!(
            "name={},status={status},address={}:{},slaves={},sentinels={}",
            group.name,
            env.shown_host(&master.address),
            master.address.port,
            group.replicas.len(),
            group.peers.len() + 1,
        );
        lines.add(format_args!("master{index}"), summary);
    }
}

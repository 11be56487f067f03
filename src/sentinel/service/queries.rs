//! The SENTINEL subcommands that only report.

use super::Service;
use crate::resp::{Args, Error, Reply, Result};
use crate::sentinel::machine::{Env, Group, JobState, Ms, Resync, Server, Who, text};

/// A map of strings under construction.
#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn add(&mut self, name: &'static str, value: impl ToString) {
        self.0.push((name, value.to_string()));
    }

    fn add_some(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (name, value.to_string())));
    }
}

fn age_or_zero(env: &Env, instant: Option<Ms>) -> Ms {
    instant.map_or(0, |instant| env.age(instant))
}

fn flags(env: &Env, group: &Group, who: Who) -> String {
    let node = group.node(who);
    let is_master = who == Who::Master;
    let failover = group.failover.as_ref();
    let chosen = failover.and_then(|failover| failover.phase.chosen());
    let resync = group.server(who).map(|global| global.resync);
    let flags = [
        ("s_down", node.is_down),
        ("o_down", is_master && group.agreed_down_since.is_some()),
        (group.title(env, who).0, true),
        ("disconnected", !env.probes[node.probe].is_fully_connected()),
        ("master_down", matches!(who, Who::Peer(at) if group.peers[at].opinion.is_master_down)),
        ("failover_in_progress", is_master && failover.is_some()),
        ("promoted", chosen.map(Who::Replica) == Some(who)),
        ("reconf_sent", matches!(resync, Some(Resync::Sent(_)))),
        ("reconf_inprog", resync == Some(Resync::Syncing)),
        ("reconf_done", resync == Some(Resync::Done)),
        ("force_failover", is_master && failover.is_some_and(|failover| failover.is_forced)),
        ("script_kill_sent", node.is_script_kill_sent),
        ("master_reboot", is_master && group.rebooting_since.is_some()),
    ];
    flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect::<Vec<_>>().join(",")
}

fn common_fields(env: &Env, group: &Group, who: Who) -> Fields {
    let mut fields = Fields::default();
    let node = group.node(who);
    let prefetch_key = &env.probes[node.probe];
    let name = group.title(env, who).1;
    let if_master = |value: Option<String>| value.filter(|_| who == Who::Master);
    fields.add("name", &name);
    fields.add("ip", env.shown_host(&node.address));
    fields.add("port", node.address.port);
    fields.add("runid", group.server(who).map_or(&name, |global| &global.report.run_id));
    fields.add("flags", flags(env, group, who));
    fields.add("link-pending-commands", prefetch_key.pending());
    fields.add("link-refcount", prefetch_key.users);
    let phase = group.failover.as_ref().map(|failover| failover.phase.name().into());
    fields.add_some("failover-state", if_master(phase));
    fields.add("last-ping-sent", age_or_zero(env, prefetch_key.unanswered_since));
    fields.add("last-ok-ping-reply", env.age(prefetch_key.replied_well_at));
    fields.add("last-ping-reply", env.age(prefetch_key.replied_at));
    fields.add_some("s-down-time", node.is_down.then(|| age_or_zero(env, node.down_at)));
    let agreed_down = group.agreed_down_since.map(|since| env.age(since).to_string());
    fields.add_some("o-down-time", if_master(agreed_down));
    fields.add("down-after-milliseconds", group.options.down_after);
    if let Some(global) = group.server(who) {
        fields.add("info-refresh", age_or_zero(env, global.reported_at));
        fields.add("role-reported", global.role.name());
        fields.add("role-reported-time", env.age(global.role_since));
    }
    fields
}

fn describe(env: &Env, group: &Group, who: Who, reply: &mut Reply) {
    let mut fields = common_fields(env, group, who);
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    match who {
        Who::Master => {
            let options = &group.options;
            fields.add("config-epoch", group.config_epoch);
            fields.add("num-slaves", group.replicas.len());
            fields.add("num-other-sentinels", group.peers.len());
            fields.add("quorum", options.quorum);
            fields.add("failover-timeout", options.failover_timeout);
            fields.add("parallel-syncs", options.parallel_syncs);
            fields.add_some("notification-script", given(&options.notification_script));
            fields.add_some("client-reconfig-script", given(&options.reconfig_script));
        }
        Who::Replica(index) => {
            let report = &group.replicas[index].report;
            fields.add("master-link-down-time", report.link_down_ms);
            fields.add("master-link-status", if report.is_link_up { "ok" } else { "err" });
            fields.add("master-host", given(&report.master_host).unwrap_or("?".into()));
            fields.add("master-port", report.master_port);
            fields.add("slave-priority", report.priority);
            fields.add("slave-repl-offset", report.offset);
            fields.add("replica-announced", u8::from(report.is_announced));
        }
        Who::Peer(index) => {
            let peer = &group.peers[index];
            fields.add("last-hello-message", env.age(peer.hello_at));
            fields.add("voted-leader", peer.opinion.candidate.as_deref().unwrap_or("?"));
            fields.add("voted-leader-epoch", peer.opinion.vote_epoch);
        }
    }
    reply.map(fields.0.len());
    for (name, value) in fields.0 {
        reply.bulk(name);
        reply.bulk(value);
    }
}

pub fn masters(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.array(cx.sentinel.groups.len());
    for group in cx.sentinel.groups.values() {
        describe(&cx.sentinel.env, group, Who::Master, reply);
    }
    Ok(())
}

pub fn master(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    describe(env, group, Who::Master, reply);
    Ok(())
}

pub fn replicas(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    let shown = (0..group.replicas.len()).filter(|&at| group.replicas[at].report.is_announced);
    reply.array(shown.clone().count());
    shown.for_each(|index| describe(env, group, Who::Replica(index), reply));
    Ok(())
}

pub fn sentinels(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, env) = cx.group(args[2])?;
    reply.array(group.peers.len());
    (0..group.peers.len()).for_each(|index| describe(env, group, Who::Peer(index), reply));
    Ok(())
}

pub fn master_address(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    match cx.group(args[2]) {
        Ok((group, env)) => {
            let master = group.current_master();
            reply.bulks([env.shown_host(master), master.port.to_string()]);
        }
        Err(_) => reply.null_array(),
    }
    Ok(())
}

pub fn my_id(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(&cx.sentinel.env.id);
    Ok(())
}

pub fn check_quorum(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (group, _) = cx.group(args[2])?;
    let usable = 1 + group.peers.iter().filter(|peer| !peer.node.is_down).count();
    let goals = [
        (group.options.quorum, "specified quorum for this master"),
        (group.majority() as i64, "majority and authorize a failover"),
    ];
    let missed = goals.iter().filter(|(needed, _)| (usable as i64) < *needed);
    let missed: Vec<_> = missed
        .map(|(_, goal)| format!("Not enough available Sentinels to reach the {goal}"))
        .collect();
    if !missed.is_empty() {
        return Err(Error::from(format!(
            "NOQUORUM {usable} usable Sentinels. {}",
            missed.join(". ")
        )));
    }
    reply.status(format!(
        "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
    ));
    Ok(())
}

pub fn info_cache(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let names: Vec<String> = args[2..].iter().map(|name| text(name)).collect();
    let groups = cx.sentinel.groups.values();
    let groups = groups.filter(|group| names.is_empty() || names.contains(&group.name));
    reply.array(groups.clone().count() * 2);
    for group in groups {
        reply.bulk(&group.name);
        reply.array(group.replicas.len() + 1);
        for Server { reported_at, info, .. } in [&group.master].into_iter().chain(&group.replicas) {
            reply.array(2);
            reply.integer(age_or_zero(&cx.sentinel.env, *reported_at));
            reply.bulk_or_null(info.as_ref());
        }
    }
    Ok(())
}

pub fn pending_scripts(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    let env = &cx.sentinel.env;
    reply.array(env.scripts.jobs.len());
    for job in &env.scripts.jobs {
        let (state, pid, clock, ms) = match job.state {
            JobState::Running { since, pid, .. } => ("running", pid, "run-time", env.age(since)),
            JobState::Scheduled { at } => ("scheduled", 0, "run-delay", (at - env.now).max(0)),
        };
        reply.map(5);
        reply.bulk("argv");
        reply.bulks(&job.argv);
        reply.bulk("flags");
        reply.bulk(state);
        for (name, value) in [("pid", pid.into()), (clock, ms), ("retry-num", job.attempts.into())]
        {
            reply.bulk(name);
            reply.bulk_integer(value);
        }
    }
    Ok(())
}

pub fn role(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.array(2);
    reply.bulk("sentinel");
    reply.bulks(cx.sentinel.groups.keys());
    Ok(())
}

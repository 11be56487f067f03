//! Publishing, subscribing and MONITOR.

use super::common::{help_command, subcommand_syntax_error};
use crate::acl::Target;
use crate::client::ChannelKind::{self, Pattern, Plain, Sharded};
use crate::client::{ClientFlags, blocking, monitor, pubsub};
use crate::command::Command;
use crate::db::{Context, Destinations, Exclusive, Nesting};
use crate::resp::{Args, Error, Reply, Result};
use crate::util::glob;

pub fn commands() -> Vec<Command> {
    let leaving = "pubsub noscript loading stale allow_subscribed";
    let joining = &format!("denyoom {leaving}");
    let change = |name, arity, handler, flags| Command::exclusive(name, arity, handler, flags);
    let sender =
        |name, handler| Command::new(name, 3, handler, "pubsub loading stale fast may_replicate");
    let question =
        |name, arity, handler| Command::new(name, arity, handler, "pubsub loading stale");
    vec![
        change("subscribe", -2, |cx, args, reply| subscribe(cx, args, reply, Plain), joining)
            .channels(1..usize::MAX, Target::Channel)
            .doc("2.0.0", "channel [channel ...]", "Listens to channels."),
        change("psubscribe", -2, |cx, args, reply| subscribe(cx, args, reply, Pattern), joining)
            .channels(1..usize::MAX, Target::ChannelPattern)
            .doc("2.0.0", "pattern [pattern ...]", "Listens to all channels that match patterns."),
        change("ssubscribe", -2, |cx, args, reply| subscribe(cx, args, reply, Sharded), joining)
            .channels(1..usize::MAX, Target::Channel)
            .keys(1, -1, 1, "not_key")
            .doc(
                "7.0.0",
                "shardchannel [shardchannel ...]",
                "Listens to channels that belong to a slot.",
            ),
        change("unsubscribe", -1, |cx, args, reply| unsubscribe(cx, args, reply, Plain), leaving)
            .doc("2.0.0", "[channel [channel ...]]", "Stops listening to channels."),
        change(
            "punsubscribe",
            -1,
            |cx, args, reply| unsubscribe(cx, args, reply, Pattern),
            leaving,
        )
        .doc("2.0.0", "[pattern [pattern ...]]", "Stops listening to patterns."),
        change(
            "sunsubscribe",
            -1,
            |cx, args, reply| unsubscribe(cx, args, reply, Sharded),
            leaving,
        )
        .keys(1, -1, 1, "not_key")
        .doc(
            "7.0.0",
            "[shardchannel [shardchannel ...]]",
            "Stops listening to channels that belong to a slot.",
        ),
        sender("publish", |cx, args, reply| publish(cx, args, reply, Plain))
            .channels(1..2, Target::Channel)
            .quick(false)
            .doc("2.0.0", "channel message", "Sends a message to a channel's listeners."),
        sender("spublish", |cx, args, reply| publish(cx, args, reply, Sharded))
            .channels(1..2, Target::Channel)
            .quick(false)
            .key(1, "not_key")
            .doc(
                "7.0.0",
                "shardchannel message",
                "Sends a message on a channel that belongs to a slot.",
            ),
        Command::container("pubsub").doc("2.8.0", "", "Tells who is listening."),
        question("pubsub|channels", -2, |cx, args, reply| channels(cx, args, reply, Plain)).doc(
            "2.8.0",
            "[pattern]",
            "Lists the channels that have listeners.",
        ),
        question("pubsub|shardchannels", -2, |cx, args, reply| channels(cx, args, reply, Sharded))
            .doc("7.0.0", "[pattern]", "Lists the slot channels that have listeners."),
        question("pubsub|numsub", -2, |cx, args, reply| numsub(cx, args, reply, Plain)).doc(
            "2.8.0",
            "[channel [channel ...]]",
            "Counts each channel's listeners.",
        ),
        question("pubsub|shardnumsub", -2, |cx, args, reply| numsub(cx, args, reply, Sharded)).doc(
            "7.0.0",
            "[shardchannel [shardchannel ...]]",
            "Counts each slot channel's listeners.",
        ),
        question("pubsub|numpat", 2, numpat).doc(
            "2.8.0",
            "",
            "Counts the patterns that have listeners.",
        ),
        help_command("pubsub|help", "loading stale", "6.2.0"),
    ]
}

pub fn monitor_commands() -> Vec<Command> {
    vec![Command::exclusive("monitor", 1, monitor, "admin noscript loading stale").doc(
        "1.0.0",
        "",
        "Shows every command that the server runs.",
    )]
}

/// Writes what stands for a reply to a change of subscriptions.
pub fn confirm(
    reply: &mut Reply,
    verb: &str,
    kind: ChannelKind,
    name: Option<&[u8]>,
    count: usize,
) {
    reply.push(3);
    reply.bulk([["", "p", "s"][kind as usize], verb].concat());
    reply.bulk_or_null(name);
    reply.count(count);
}

fn subscribe(cx: &mut Exclusive, args: Args, reply: &mut Reply, kind: ChannelKind) -> Result<()> {
    if kind == Sharded && cx.nesting.contains(Nesting::TRANSACTION) {
        return Err(Error::new("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    args[1..].iter().for_each(|name| {
        confirm(reply, "subscribe", kind, Some(name), pubsub::subscribe(cx, kind, name))
    });
    Ok(())
}

fn unsubscribe(cx: &mut Exclusive, args: Args, reply: &mut Reply, kind: ChannelKind) -> Result<()> {
    let all = if args.len() == 1 { pubsub::list_subscriptions(cx, kind) } else { Vec::new() };
    let names = args[1..].iter().copied().chain(all.iter().map(|name| &name[..])).map(Some);
    for name in names.chain((args.len() == 1 && all.is_empty()).then_some(None)) {
        confirm(reply, "unsubscribe", kind, name, pubsub::unsubscribe(cx, kind, name));
    }
    Ok(())
}

fn publish(cx: &mut Context, args: Args, reply: &mut Reply, kind: ChannelKind) -> Result<()> {
    reply.count(pubsub::publish(cx, kind, args[1], args[2]));
    if let Some(map) = cx.routing().slots.as_ref().filter(|_| !cx.is_replay()) {
        (map.relay)(cx.shared, kind, args[1], args[2]);
    } else if cx.routing().feeds_replicas {
        let name: &[u8] = if kind == ChannelKind::Plain { b"PUBLISH" } else { b"SPUBLISH" };
        cx.record_for(cx.execution.destinations & Destinations::REPLICAS, name, &args[1..]);
    }
    Ok(())
}

fn channels(cx: &mut Context, args: Args, reply: &mut Reply, kind: ChannelKind) -> Result<()> {
    if args.len() > 3 {
        return Err(subcommand_syntax_error(args));
    }
    let names = cx.global().channels.of(kind).keys();
    reply.bulks(
        names
            .filter(|name| args.get(2).is_none_or(|pattern| glob::matches(pattern, name)))
            .collect::<Vec<_>>(),
    );
    Ok(())
}

fn numsub(cx: &mut Context, args: Args, reply: &mut Reply, kind: ChannelKind) -> Result<()> {
    reply.array(2 * args[2..].len());
    for &name in &args[2..] {
        reply.bulk(name);
        reply.count(
            cx.global().channels.of(kind).get(name).map_or(0, |subscribers| subscribers.count()),
        );
    }
    Ok(())
}

fn numpat(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.global().channels.of(Pattern).len());
    Ok(())
}

fn monitor(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    if !blocking::may_block(cx) {
        return Err(Error::new("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if !cx.client_state.flags.intersects(ClientFlags::MONITOR | ClientFlags::REPLICA) {
        monitor::set_monitoring(cx, true);
        reply.ok();
    }
    Ok(())
}

//! LATENCY: the latency monitor's spikes, and each command's histogram.

use std::fmt::Write;

use super::totals;
use crate::command::Command;
use crate::commands::common::help_command;
use crate::db::{Exclusive, Histogram, Spikes};
use crate::resp::{Args, Error, Reply, Result};

const GRAPH_ROWS: u64 = 4;
const GRAPH_COLUMNS: usize = 80;

pub fn commands() -> Vec<Command> {
    let admin = |name, arity, handler| {
        Command::exclusive(name, arity, handler, "admin noscript loading stale")
            .tips("nondeterministic_output request_policy:all_nodes response_policy:special")
    };
    vec![
        Command::container("latency").doc("2.8.13", "", "Tells what has delayed clients."),
        help_command("latency|help", "loading stale", "2.8.13"),
        admin("latency|latest", 2, latest).doc(
            "2.8.13",
            "",
            "Gives each event's latest and worst spike.",
        ),
        admin("latency|history", 3, history).doc(
            "2.8.13",
            "event",
            "Gives an event's recent spikes.",
        ),
        admin("latency|graph", 3, graph).doc("2.8.13", "event", "Draws an event's recent spikes."),
        admin("latency|doctor", 2, doctor).doc("2.8.13", "", "Sums up the spikes, with advice."),
        admin("latency|histogram", -2, histogram).doc(
            "7.0.0",
            "[command [command ...]]",
            "Counts calls by the most that they took, in microseconds.",
        ),
        admin("latency|reset", -2, reset)
            .tips("request_policy:all_nodes response_policy:agg_sum")
            .doc("2.8.13", "[event [event ...]]", "Forgets some events' spikes, or all."),
    ]
}

fn latest(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let events = cx.shared.latency.events.lock();
    reply.array(events.len());
    for (event, spikes) in events.iter() {
        let last = spikes.recent.back().expect("an event comes with its first spike");
        reply.array(4);
        reply.bulk(event);
        reply.integer(last.unix_seconds);
        reply.count(last.duration_ms as usize);
        reply.count(spikes.max_ms as usize);
    }
    Ok(())
}

fn history(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let events = cx.shared.latency.events.lock();
    let spikes = events.get(&*String::from_utf8_lossy(args[2]));
    reply.array(spikes.map_or(0, |spikes| spikes.recent.len()));
    for spike in spikes.into_iter().flat_map(|spikes| &spikes.recent) {
        reply.array(2);
        reply.integer(spike.unix_seconds);
        reply.count(spike.duration_ms as usize);
    }
    Ok(())
}

fn reset(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let mut events = cx.shared.latency.events.lock();
    let before = events.len();
    events.retain(|event, _| args.len() > 2 && !args[2..].contains(&event.as_bytes()));
    reply.count(before - events.len());
    Ok(())
}

fn graph(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (events, event) = (cx.shared.latency.events.lock(), String::from_utf8_lossy(args[2]));
    let missing = || Error::join(&[b"ERR No samples available for event '", args[2], b"'"]);
    let Spikes { recent, max_ms } = events.get(&*event).ok_or_else(missing)?;
    let durations = recent.iter().map(|spike| spike.duration_ms);
    let (low, high) = (durations.clone().min().unwrap_or(0), durations.max().unwrap_or(0));
    let mut text = format!("{event} - high {high} ms, low {low} ms (all time high {max_ms} ms)\n");
    text += &"-".repeat(GRAPH_COLUMNS);
    let shown: Vec<_> = recent.range(recent.len().saturating_sub(GRAPH_COLUMNS)..).collect();
    for row in (0..GRAPH_ROWS).rev() {
        text.push('\n');
        text.extend(
            shown
                .iter()
                .map(|spike| if spike.duration_ms * GRAPH_ROWS > row * high { '#' } else { ' ' }),
        );
    }
    // Each column's age is written vertically.
    let ages: Vec<_> =
        shown.iter().map(|spike| age(cx.now_ms / 1000 - spike.unix_seconds)).collect();
    text.push('\n');
    for row in 0..ages.iter().map(String::len).max().unwrap_or(0) {
        text.push('\n');
        text.extend(ages.iter().map(|age| age.chars().nth(row).unwrap_or(' ')));
    }
    reply.verbatim(b"txt", text + "\n");
    Ok(())
}

fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

fn doctor(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let events = cx.shared.latency.events.lock();
    let mut text = match (events.is_empty(), cx.config().latency_monitor_threshold) {
        (true, 0) => "The latency monitor is off. Turn it on with CONFIG SET latency-monitor-threshold <milliseconds>.\n".into(),
        (true, threshold) => format!("Nothing has taken {threshold} ms or more.\n"),
        (false, _) => String::from("These events have been slow.\n"),
    };
    for (number, (event, Spikes { recent, max_ms })) in (1..).zip(events.iter()) {
        let mean_ms =
            recent.iter().map(|spike| spike.duration_ms).sum::<u64>() / recent.len() as u64;
        let since = age(cx.now_ms / 1000 - recent[0].unix_seconds);
        let _ = writeln!(
            text,
            "\n{number}. {event}: {} spikes in the last {since}, {mean_ms} ms on average. The worst ever took {max_ms} ms.\n   {}",
            recent.len(),
            advice(event),
        );
    }
    reply.verbatim(b"txt", text);
    Ok(())
}

fn advice(event: &str) -> &'static str {
    match event {
        "command" => {
            "SLOWLOG GET names the commands. Look for KEYS, long scripts and reads of whole large values."
        }
        _ if event.starts_with("aof") => {
            "The journal's disk is slow. Give it one of its own, or relax appendfsync."
        }
        _ => {
            "This work comes in small pieces, so suspect the host: other processes on these cores, a CPU quota, swap or transparent huge pages."
        }
    }
}

fn histogram(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let named: Vec<_> =
        args[2..].iter().filter_map(|name| cx.shared.commands.find_by_full_name(name)).collect();
    let is_selected = |command: &Command| {
        args.len() == 2
            || named
                .iter()
                .any(|named| [command.name, command.container_name()].contains(&named.name))
    };
    let histograms = totals::histograms(cx, is_selected);
    reply.map(histograms.len());
    for (command, histogram) in histograms {
        reply.bulk(command.name);
        reply.map(2);
        reply.bulk("calls");
        reply.count(histogram.len() as usize);
        reply.bulk("histogram_usec");
        let mut buckets = cumulative_counts(&histogram);
        buckets.dedup_by_key(|(_, count)| *count);
        buckets.retain(|&(_, count)| count > 0);
        reply.map(buckets.len());
        for (nanos, count) in buckets {
            reply.count(nanos as usize / 1000);
            reply.count(count as usize);
        }
    }
    Ok(())
}

/// Returns, for 1024 ns and each doubling up to the longest call, the number of calls that took
/// less.
fn cumulative_counts(histogram: &Histogram) -> Vec<(u64, u64)> {
    let last = histogram.max().max(1023).ilog2() + 1;
    (10..=last).map(|power| (1 << power, histogram.count_between(0, (1 << power) - 1))).collect()
}

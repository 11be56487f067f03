//! Redis's HOTKEYS: a manually started measurement of each key's cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::command::Command;
use crate::commands::common::help_command;
use crate::db::{Context, Cost, CostSampling, Exclusive, KeyCosts};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::util::metric::MetricVisitor;
use crate::util::slot::SLOT_COUNT;

pub fn commands() -> Vec<Command> {
    let command = |name, arity, handler| {
        Command::exclusive(name, arity, handler, "admin noscript").tips("request_policy:special")
    };
    vec![
        Command::container("hotkeys").doc("8.6.0", "", "Measures which keys cost the most."),
        command("hotkeys|start", -2, start)
            .doc("8.6.0", "METRICS count [CPU] [NET] [COUNT k] [DURATION duration] [SAMPLE ratio] [SLOTS count slot [slot ...]]", "Starts measuring."),
        command("hotkeys|stop", 2, stop).doc("8.6.0", "", "Stops measuring, and keeps the results."),
        command("hotkeys|reset", 2, reset).doc("8.6.0", "", "Drops the results."),
        command("hotkeys|get", 2, get).tips("nondeterministic_output request_policy:special response_policy:special")
            .doc("8.6.0", "", "Gives the results so far."),
        help_command("hotkeys|help", "loading stale", "8.6.1"),
    ]
}

/// The latest measurement, running or stopped.
#[derive(Default)]
struct LatestSession(Option<SamplingSession>);

struct SamplingSession {
    settings: CostSampling,
    /// Indexed like [`Cost`]: whether that metric was requested.
    measures: [bool; 2],
    listed_keys: usize,
    deadline_ms: i64,
    start: ClockSample,
    end: Option<ClockSample>,
}

#[derive(Clone, Copy)]
struct ClockSample {
    unix_ms: i64,
    /// User time, then system time.
    cpu_ms: [i64; 2],
}

impl ClockSample {
    fn now(cx: &Context) -> ClockSample {
        let [(_, kernel), (_, user), ..] = crate::process::cpu_seconds();
        ClockSample {
            unix_ms: cx.now_ms,
            cpu_ms: [user, kernel].map(|seconds| (seconds * 1000.0) as i64),
        }
    }
}

fn latest<'a>(cx: &'a Context) -> Option<&'a SamplingSession> {
    cx.global().extensions.get::<LatestSession>()?.0.as_ref()
}

fn between(text: &[u8], least: i64, most: i64, error: &'static str) -> Result<i64> {
    text.int_between(least, most).or(Err(Error::new(error)))
}

fn parse_measures(options: &mut Options) -> Result<[bool; 2]> {
    if options.rest().len() < 2 || !options.value()?.is("METRICS") {
        return Err(Error::new("ERR METRICS parameter is required"));
    }
    let count = between(options.value()?, 1, 2, "ERR METRICS count must be > 0 and <= 2")?;
    let names = options.0.split_off(..count as usize);
    let mut measures = [false; 2];
    for word in names
        .ok_or(Error::new("ERR METRICS count does not match number of metric types provided"))?
    {
        for (name, is_measured) in ["CPU", "NET"].iter().zip(&mut measures) {
            if word.is(name) && std::mem::replace(is_measured, true) {
                return Err(format!("ERR METRICS {name} defined more than once!").into());
            }
        }
    }
    Some(measures)
        .filter(|measures| measures.contains(&true))
        .ok_or(Error::new("ERR METRICS no valid metrics passed. Supported: CPU|NET"))
}

fn parse_slots(cx: &Context, options: &mut Options) -> Result<Vec<u16>> {
    if !cx.config().cluster_enabled {
        return Err(Error::new("ERR SLOTS parameter cannot be used in non-cluster mode"));
    }
    let count = between(
        options.value()?,
        1,
        SLOT_COUNT as i64,
        "ERR SLOTS count must be between 1 and 16384",
    )?;
    let words = options
        .0
        .split_off(..count as usize)
        .ok_or(Error::new("ERR not enough slot numbers provided"))?;
    let slot = |word: &&[u8]| {
        let slot =
            between(word, 0, SLOT_COUNT as i64 - 1, "ERR Invalid or out of range slot")? as u16;
        let is_served = cx.routing().slots.as_ref().is_some_and(|map| map.covers(slot));
        if is_served {
            Ok(slot)
        } else {
            Err(format!("ERR slot {slot} not handled by this node").into())
        }
    };
    let mut slots = words.iter().map(slot).collect::<Result<Vec<_>>>()?;
    slots.sort_unstable();
    if slots.is_sorted_by(|a, b| a < b) {
        Ok(slots)
    } else {
        Err(Error::new("ERR duplicate slot number"))
    }
}

fn start(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if cx.routing().cost_sampling.is_some() {
        return Err(Error::new("ERR hotkey tracking session already in progress"));
    }
    let mut options = Options(&args[2..]);
    let measures = parse_measures(&mut options)?;
    let (mut listed_keys, mut deadline_ms, mut sample_ratio, mut slots) =
        (10, i64::MAX, 1, Vec::new());
    while let Some(word) = options.next() {
        match word {
            _ if word.is("COUNT") => {
                listed_keys =
                    between(options.value()?, 1, 64, "ERR COUNT must be between 1 and 64")? as usize
            }
            _ if word.is("DURATION") => {
                deadline_ms = cx.now_ms
                    + 1000
                        * between(
                            options.value()?,
                            1,
                            1_000_000,
                            "ERR DURATION must be between 1 and 1000000",
                        )?;
            }
            _ if word.is("SAMPLE") => {
                sample_ratio = between(
                    options.value()?,
                    1,
                    i32::MAX.into(),
                    "ERR SAMPLE ratio must be positive",
                )? as u64
            }
            _ if word.is("SLOTS") && !slots.is_empty() && !options.rest().is_empty() => {
                return Err(Error::new("ERR SLOTS parameter already specified"));
            }
            _ if word.is("SLOTS") => slots = parse_slots(cx, &mut options)?,
            _ => return Err(Error::SYNTAX),
        }
    }
    reset(cx, args, reply)?;
    let settings = CostSampling { sample_ratio, slots: slots.into() };
    cx.update_routing(|routing| routing.cost_sampling = Some(settings.clone()));
    let sampling = SamplingSession {
        settings,
        measures,
        listed_keys,
        deadline_ms,
        start: ClockSample::now(cx),
        end: None,
    };
    cx.global_mut().extensions.get_mut::<LatestSession>().0 = Some(sampling);
    Ok(())
}

fn end(cx: &mut Exclusive) {
    let now = ClockSample::now(cx);
    cx.update_routing(|routing| routing.cost_sampling = None);
    cx.global_mut()
        .extensions
        .get_mut::<LatestSession>()
        .0
        .iter_mut()
        .for_each(|sampling| sampling.end = Some(now));
}

pub fn stop_if_due(cx: &mut Exclusive) {
    if latest(cx)
        .is_some_and(|sampling| sampling.end.is_none() && sampling.deadline_ms <= cx.now_ms)
    {
        end(cx);
    }
}

fn stop(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    if cx.routing().cost_sampling.is_some() {
        end(cx);
        reply.ok();
    } else {
        reply.null();
    }
    Ok(())
}

fn reset(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    if cx.routing().cost_sampling.is_some() {
        return Err(Error::new("ERR hotkey tracking session in progress, stop tracking first"));
    }
    cx.global_mut().extensions.get_mut::<LatestSession>().0 = None;
    cx.held_shards()
        .iter()
        .for_each(|shard| *cx.shard_mut(shard).extensions.get_mut() = KeyCosts::default());
    reply.ok();
    Ok(())
}

fn get(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let Some(sampling) = latest(cx) else {
        reply.null();
        return Ok(());
    };
    let findings = || cx.shards().filter_map(|shard| shard.extensions.get::<KeyCosts>());
    // Time is kept in ns and reported in µs.
    let reported = |measure: usize, amount: u64| (amount / [1000, 1][measure]) as i64;
    let total = |measure: usize, pick: fn(&KeyCosts) -> Cost| {
        reported(measure, findings().map(|costs| pick(costs)[measure]).sum())
    };
    let (CostSampling { sample_ratio, slots }, [of_time, of_bytes]) =
        (&sampling.settings, sampling.measures);
    let (start, end) = (sampling.start, sampling.end.unwrap_or_else(|| ClockSample::now(cx)));
    let (has_slots, has_samples) = (!slots.is_empty(), !slots.is_empty() && *sample_ratio > 1);
    let numbers = [
        (true, "tracking-active", sampling.end.is_none().into()),
        (true, "sample-ratio", *sample_ratio as i64),
        (
            has_samples,
            "sampled-commands-selected-slots-us",
            total(0, |costs| costs.sampled_in_slots),
        ),
        (has_slots, "all-commands-selected-slots-us", total(0, |costs| costs.in_slots)),
        (true, "all-commands-all-slots-us", total(0, |costs| costs.all)),
        (
            has_samples,
            "net-bytes-sampled-commands-selected-slots",
            total(1, |costs| costs.sampled_in_slots),
        ),
        (has_slots, "net-bytes-all-commands-selected-slots", total(1, |costs| costs.in_slots)),
        (true, "net-bytes-all-commands-all-slots", total(1, |costs| costs.all)),
        (true, "collection-start-time-unix-ms", start.unix_ms),
        (true, "collection-duration-ms", end.unix_ms - start.unix_ms),
        (of_time, "total-cpu-time-user-ms", end.cpu_ms[0] - start.cpu_ms[0]),
        (of_time, "total-cpu-time-sys-ms", end.cpu_ms[1] - start.cpu_ms[1]),
        (of_bytes, "total-net-bytes", total(1, |costs| costs.all)),
    ];
    let numbers = numbers.iter().filter(|(is_shown, ..)| *is_shown);
    reply.array(1);
    reply.map(numbers.clone().count() + 1 + usize::from(of_time) + usize::from(of_bytes));
    for (_, name, number) in numbers {
        reply.bulk(name);
        reply.integer(*number);
        if *name == "sample-ratio" {
            reply.bulk("selected-slots");
            reply_ranges(
                if has_slots { slots.to_vec() } else { (0..SLOT_COUNT as u16).collect() },
                reply,
            );
        }
    }
    for (measure, name) in ["by-cpu-time-us", "by-net-bytes"]
        .iter()
        .enumerate()
        .filter(|(measure, _)| sampling.measures[*measure])
    {
        let mut by_key = BTreeMap::<&[u8], u64>::new();
        findings()
            .flat_map(|costs| &costs.by_key[measure])
            .for_each(|(key, amount)| *by_key.entry(key).or_default() += amount);
        let mut ranked: Vec<_> = by_key.into_iter().collect();
        ranked.sort_by_key(|(_, amount)| Reverse(*amount));
        ranked.truncate(sampling.listed_keys);
        reply.bulk(name);
        reply.array(2 * ranked.len());
        for (key, amount) in ranked {
            reply.bulk(key);
            reply.integer(reported(measure, amount));
        }
    }
    Ok(())
}

fn reply_ranges(slots: Vec<u16>, reply: &mut Reply) {
    let runs = slots.chunk_by(|a, b| a + 1 == *b);
    reply.array(runs.clone().count());
    for run in runs {
        let ends = &[run[0], run[run.len() - 1]][..run.len().min(2)];
        reply.array(ends.len());
        ends.iter().for_each(|&slot| reply.integer(slot.into()));
    }
}

pub fn write_info(cx: &Context, visitor: &mut dyn MetricVisitor) {
    if let Some(sampling) = latest(cx) {
        visitor.add("hotkeys-tracking-active", sampling.end.is_none());
    }
}

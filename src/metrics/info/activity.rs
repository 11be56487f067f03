//! The sections of INFO with activity counters.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::acl::Reason;
use crate::client::ChannelKind;
use crate::db::{CommandStats, Context, SlowCalls, Stats, Traffic};
use crate::keyspace::Table;
use crate::metrics::totals;
use crate::process;
use crate::util::metric::{MetricRow, MetricValue, MetricVisitor, Series};

pub fn threads(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let totals = cx.shared.services.metrics.totals.lock();
    for (index, reactor_handle) in cx.shared.reactors.iter().enumerate() {
        let reads = totals.of_reactor(cx, index, |traffic| &traffic.reads);
        let writes = totals.of_reactor(cx, index, |traffic| &traffic.writes);
        let clients = reactor_handle.connections.load(Relaxed);
        let row = MetricRow::new(format!("io_thread_{index}")).with("clients", clients);
        visitor.visit_row(row.with("reads", reads).with("writes", writes));
    }
}

pub fn stats(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let sum = |counter: fn(&Stats) -> u64| totals::of_shards(cx, counter);
    visitor.add_counter("total_commands_processed", sum(|stats| stats.calls));
    visitor.add_counter("total_error_replies", sum(|stats| stats.error_replies));
    visitor.add_counter("expired_keys", sum(|stats| stats.expired_keys));
    visitor.add_counter("expired_keys_active", sum(|stats| stats.actively_expired_keys));
    visitor.add_counter("expired_subkeys", sum(|stats| stats.expired_fields));
    visitor.add_counter("expired_subkeys_active", sum(|stats| stats.actively_expired_fields));
    visitor.add("expire_cycle_cpu_milliseconds", sum(|stats| stats.sweep_nanos) / 1_000_000);
    visitor.add("expired_time_cap_reached_count", sum(|stats| stats.interrupted_sweeps));
    // Expiry is not sampled: every due key is removed by the next sweep.
    visitor.add_decimal("expired_stale_perc", 0.0);
    visitor.add(
        "slave_expires_tracked_keys",
        cx.shards().map(|shard| shard.replica_key_count()).sum::<usize>(),
    );
    visitor.add("dump_payload_sanitizations", sum(|stats| stats.validated_payloads));
    visitor.add_counter("keyspace_hits", sum(|stats| stats.hits));
    visitor.add_counter("keyspace_misses", sum(|stats| stats.misses));
    if cx.routing().samples_cluster_compatibility() && !cx.config().cluster_enabled {
        visitor.add("cluster_incompatible_ops", sum(|stats| stats.cluster_incompatibilities));
    }
    traffic(cx, visitor);
    timing(cx, visitor);
    listeners(cx, visitor);
    let log = cx.shared.acl_log.lock();
    visitor.add_counter("acl_access_denied_auth", log.total(Reason::Auth));
    visitor.add_counter("acl_access_denied_cmd", log.total(Reason::Command));
    visitor.add_counter("acl_access_denied_key", log.total(Reason::Key));
    visitor.add_counter("acl_access_denied_channel", log.total(Reason::Channel));
    visitor.add_counter("acl_access_denied_tls_cert", log.total(Reason::TlsCertificate));
    // The server never forks.
    visitor.add("latest_fork_usec", 0);
    visitor.add_counter("total_forks", 0);
}

fn traffic(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let totals = cx.shared.services.metrics.totals.lock();
    let sum = |counter: fn(&Traffic) -> &AtomicU64| totals.traffic(cx, counter);
    visitor.add_counter("total_connections_received", sum(|traffic| &traffic.connections));
    visitor.add_counter("total_net_input_bytes", sum(|traffic| &traffic.bytes_in));
    visitor.add_counter("total_net_output_bytes", sum(|traffic| &traffic.bytes_out));
    visitor.add_counter("total_reads_processed", sum(|traffic| &traffic.reads));
    visitor.add_counter("total_writes_processed", sum(|traffic| &traffic.writes));
    visitor.add_counter(
        "client_query_buffer_limit_disconnections",
        sum(|traffic| &traffic.input_limit_disconnections),
    );
    visitor.add_counter(
        "client_output_buffer_limit_disconnections",
        sum(|traffic| &traffic.output_limit_disconnections),
    );
    // Every reactor does its own I/O and prefetching, and no connection has a fixed reply buffer.
    for name in [
        "io_threaded_reads_processed",
        "io_threaded_writes_processed",
        "io_threaded_total_prefetch_batches",
        "io_threaded_total_prefetch_entries",
        "reply_buffer_shrinks",
        "reply_buffer_expands",
    ] {
        visitor.add(name, 0);
    }
    let (request_count, segment_count) =
        (sum(|traffic| &traffic.requests), sum(|traffic| &traffic.segments));
    visitor.add_counter(
        "eventloop_cycles_with_clients_processing",
        sum(|traffic| &traffic.iterations_with_commands),
    );
    visitor.add_counter("total_client_processing_events", segment_count);
    visitor.add("avg_pipeline_length_sum", request_count);
    visitor.add("avg_pipeline_length_cnt", segment_count);
    visitor.add_decimal("avg_pipeline_length", request_count as f64 / segment_count.max(1) as f64);
    visitor.add_counter("total_plain_batches", sum(|traffic| &traffic.partitioned_batches));
    visitor.add_counter("total_lent_batches", sum(|traffic| &traffic.exclusive_batches));
    visitor.add_counter("total_replanned_batches", sum(|traffic| &traffic.returned_batches));
    visitor.add_counter("total_batched_operations", sum(|traffic| &traffic.batched_operations));
    visitor.add("instantaneous_ops_per_sec", totals.per_second(|sample| sample.commands) as u64);
    let (input, output) =
        (totals.per_second(|sample| sample.bytes_in), totals.per_second(|sample| sample.bytes_out));
    visitor.add_decimal("instantaneous_input_kbps", input / 1024.0);
    visitor.add_decimal("instantaneous_output_kbps", output / 1024.0);
}

fn timing(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let totals = cx.shared.services.metrics.totals.lock();
    visitor.add_counter("eventloop_cycles", totals.traffic(cx, |traffic| &traffic.iteration_count));
    visitor.add_counter(
        "eventloop_duration_sum",
        totals.traffic(cx, |traffic| &traffic.iteration_nanos) / 1000,
    );
    visitor.add_counter(
        "eventloop_duration_cmd_sum",
        totals::of_shards(cx, |stats| stats.command_nanos) / 1000,
    );
    let iteration_count = totals.per_second(|sample| sample.iteration_count);
    let iteration_nanos =
        totals.per_second(|sample| sample.iteration_nanos) / iteration_count.max(1.0);
    visitor.add("instantaneous_eventloop_cycles_per_sec", iteration_count as u64);
    visitor.add("instantaneous_eventloop_duration_usec", iteration_nanos as u64 / 1000);
    let mut slow = SlowCalls::default();
    cx.shards().flat_map(|shard| &shard.stats.commands).for_each(|stats| slow.merge(stats.slow));
    visitor.add_counter("slowlog_commands_count", slow.count);
    visitor.add("slowlog_commands_time_ms_max", millis(slow.longest));
    visitor.add("slowlog_commands_time_ms_sum", millis(slow.total));
}

fn listeners(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let global = cx.global();
    visitor.add("pubsub_channels", global.channels.of(ChannelKind::Plain).len());
    visitor.add("pubsub_patterns", global.channels.of(ChannelKind::Pattern).len());
    visitor.add("pubsubshard_channels", global.channels.of(ChannelKind::Sharded).len());
    visitor.add(
        "tracking_total_keys",
        cx.shards().map(|shard| shard.tracked.key_count()).sum::<usize>(),
    );
    visitor.add(
        "tracking_total_items",
        cx.shards().map(|shard| shard.tracked.item_count).sum::<usize>(),
    );
    visitor.add("tracking_total_prefixes", global.trackers.by_prefix.len());
}

pub fn cpu(visitor: &mut dyn MetricVisitor) {
    for (name, seconds) in
        process::cpu_seconds().into_iter().chain(process::get_thread_cpu_seconds())
    {
        visitor.add(name, MetricValue::Decimal(seconds, 6));
    }
}

pub fn shards(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let totals = cx.shared.services.metrics.totals.lock();
    for (index, shard) in cx.shards().enumerate() {
        let sum =
            |amount: fn(&Table) -> usize| shard.keyspace.tables.iter().map(amount).sum::<usize>();
        let (keys, bytes) = (sum(Table::len), sum(Table::memory_bytes));
        let (commands, busy_micros) = (shard.stats.calls, shard.stats.busy_nanos / 1000);
        let load = totals.per_second(|sample| sample.busy_nanos[index]) / 1e9;
        visitor.visit_row(
            MetricRow::indexed("shard_", "shard", index)
                .with("keys", keys)
                .with("used_memory", bytes)
                .with("commands", MetricValue::Counter(commands))
                .with("busy_usec", MetricValue::Counter(busy_micros))
                .with("load", MetricValue::Decimal(load, 3)),
        );
    }
}

pub fn commands(cx: &Context, visitor: &mut dyn MetricVisitor) {
    for (command, stats) in totals::by_command(cx) {
        let CommandStats { calls, rejected_calls, failed_calls, nanos, slow, .. } = stats;
        let (micros, micros_each) = (nanos / 1000, nanos as f64 / 1000.0 / calls.max(1) as f64);
        let mut row = MetricRow::new(format!("cmdstat_{}", command.name))
            .with("calls", calls)
            .with("usec", micros)
            .with("usec_per_call", MetricValue::Decimal(micros_each, 2))
            .with("rejected_calls", rejected_calls)
            .with("failed_calls", failed_calls);
        if slow.count > 0 {
            row = row
                .with("slowlog_count", slow.count)
                .with("slowlog_time_ms_sum", millis(slow.total))
                .with("slowlog_time_ms_max", millis(slow.longest));
        }
        visitor.visit_row(row);
    }
}

fn millis(duration: Duration) -> MetricValue {
    MetricValue::Decimal(duration.as_secs_f64() * 1000.0, 2)
}

pub fn percentiles(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let config = cx.config();
    for (command, histogram) in totals::histograms(cx, |_| config.latency_tracking) {
        let mut row = MetricRow::new(format!("latency_percentiles_usec_{}", command.name));
        for &percentile in config.latency_tracking_info_percentiles.iter() {
            let micros = histogram.value_at_percentile(percentile) as f64 / 1000.0;
            row = row.with(format!("p{percentile}"), MetricValue::Decimal(micros, 3));
        }
        visitor.visit_row(row);
    }
}

/// A script chooses its own error codes, which need not be UTF-8.
pub fn write_errors(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let mut counts = BTreeMap::<Vec<u8>, u64>::new();
    for (code, count) in cx.shards().flat_map(|shard| &shard.stats.errors) {
        let code = code.iter().map(|byte| if b"#:\r\n".contains(byte) { b'_' } else { *byte });
        *counts.entry(code.collect()).or_default() += count;
    }
    for (code, count) in counts {
        let series = Series {
            family: "errors",
            label_name: "code",
            label_value: String::from_utf8_lossy(&code).into(),
        };
        let row = MetricRow {
            series: Some(series),
            ..MetricRow::new([b"errorstat_", &code[..]].concat())
        };
        visitor.visit_row(row.with("count", MetricValue::Counter(count)));
    }
}

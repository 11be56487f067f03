//! ROLE, and replication's lines in INFO.

use std::sync::atomic::Ordering::Relaxed;

use super::State;
use super::attempt::Activity;
use super::history::ID_LEN;
use super::link::{Link, Stage};
use super::replicas::{Phase, Replica};
use crate::client::registry;
use crate::db::{Context, Exclusive};
use crate::resp::{Args, Reply, Result};
use crate::util::metric::{MetricRow, MetricValue, MetricVisitor, Section};

/// Totals since the start or CONFIG RESETSTAT.
#[derive(Default)]
pub struct Traffic {
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub refused_partial_syncs: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub unexpected_errors: u64,
    /// Bytes received and sent: up to the last second, and during it.
    earlier_bytes: [u64; 2],
    recent_bytes: [u64; 2],
}

/// A replica's attempts to connect to its master.
#[derive(Default)]
pub struct LinkStatistics {
    /// Since the link was last up.
    current_attempts: u64,
    total_attempts: u64,
    /// Of the outages that have ended.
    disconnected_ms: i64,
}

impl LinkStatistics {
    pub fn count_attempt(&mut self) {
        self.current_attempts += 1;
        self.total_attempts += 1;
    }

    pub fn count_connection(&mut self, down_since_ms: Option<i64>, now_ms: i64) {
        self.current_attempts = 0;
        self.disconnected_ms += down_since_ms.map_or(0, |since_ms| (now_ms - since_ms).max(0));
    }
}

impl Traffic {
    pub fn end_second(&mut self) {
        let now = [self.received_bytes, self.sent_bytes];
        self.recent_bytes = [0, 1].map(|way| now[way] - self.earlier_bytes[way]);
        self.earlier_bytes = now;
    }
}

pub fn role(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let state = cx.shared.services.replication.lock_current_state(cx);
    let offset = state.history.offset as i64;
    if let (Some(link), Some((host, port))) = (&state.link, &cx.config().replicaof) {
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(host);
        reply.integer((*port).into());
        reply.bulk(match link.activity() {
            Some(Activity::Connecting) => "connecting",
            Some(Activity::Handshake) => "handshake",
            Some(Activity::Transfer { .. }) => "sync",
            None if link.master().is_some() => "connected",
            None => "connect",
        });
        reply.integer(if link.master().is_some() { offset } else { -1 });
        return Ok(());
    }
    reply.array(3);
    reply.bulk("master");
    reply.integer(offset);
    let listed: Vec<_> = state.connected().filter(|replica| replica.has_data()).collect();
    reply.array(listed.len());
    for replica in listed {
        reply.bulks([
            replica.host(),
            replica.introduction.port.to_string(),
            replica.acknowledged.to_string(),
        ]);
    }
    Ok(())
}

impl Link {
    fn activity(&self) -> Option<Activity> {
        if let Stage::Syncing(attempt) = &self.stage {
            Some(*attempt.activity.lock())
        } else {
            None
        }
    }
}

impl State {
    fn connected(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.client.is_open())
    }

    pub(super) fn describe(&self, cx: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        match section {
            Section::Replication => {
                visitor.add(
                    "role",
                    MetricValue::Label(if self.link.is_some() { "slave" } else { "master" }),
                );
                self.link.iter().for_each(|link| self.describe_link(cx, link, visitor));
                self.describe_replicas(cx, visitor);
                self.describe_history(visitor);
            }
            Section::Server => self.shutdown.iter().for_each(|it| {
                visitor.add("shutdown_in_milliseconds", (it.deadline_ms - cx.now_ms).max(0))
            }),
            Section::Persistence => visitor.add("async_loading", self.is_loading_aside()),
            Section::Stats => self.describe_traffic(visitor),
            Section::Memory => {
                let (kept, unsent) = (
                    self.history.kept_bytes(),
                    self.replicas.iter().map(Replica::unsent_bytes).max(),
                );
                visitor.add("mem_replication_backlog", kept.min(self.backlog_size));
                visitor.add("mem_total_replication_buffers", kept.max(unsent.unwrap_or(0)));
            }
            _ => {}
        }
    }

    fn describe_link(&self, cx: &Context, link: &Link, visitor: &mut dyn MetricVisitor) {
        let (config, offset, is_up) = (cx.config(), self.history.offset, link.master().is_some());
        let seconds_since = |then_ms: Option<i64>| {
            then_ms.map_or(-1, |then_ms| registry::seconds_since(cx, then_ms))
        };
        if let Some((host, port)) = &config.replicaof {
            visitor.add("master_host", &host[..]);
            visitor.add("master_port", *port);
        }
        visitor.add(
            "master_link_status",
            MetricValue::Health(is_up, if is_up { "up" } else { "down" }),
        );
        visitor.add(
            "master_last_io_seconds_ago",
            seconds_since(link.last_contact_ms.filter(|_| is_up)),
        );
        visitor.add(
            "master_sync_in_progress",
            matches!(link.activity(), Some(Activity::Transfer { .. })),
        );
        let waiting_bytes =
            link.master().map_or(0, |master| master.gauges.buffered_input_bytes.load(Relaxed));
        visitor
            .add("slave_read_repl_offset", offset + (link.unfinished.len() + waiting_bytes) as u64);
        visitor.add("slave_repl_offset", offset);
        if let (Stage::Syncing(attempt), Some(Activity::Transfer { total_bytes })) =
            (&link.stage, link.activity())
        {
            let read_bytes = attempt.read_bytes.load(Relaxed);
            let percent =
                if total_bytes == 0 { 0.0 } else { 100.0 * read_bytes as f64 / total_bytes as f64 };
            visitor.add("master_sync_total_bytes", total_bytes);
            visitor.add("master_sync_read_bytes", read_bytes);
            visitor.add("master_sync_left_bytes", total_bytes.saturating_sub(read_bytes));
            visitor.add_decimal("master_sync_perc", percent.min(100.0));
            visitor.add(
                "master_sync_last_io_seconds_ago",
                registry::seconds_since(cx, attempt.last_read_ms.load(Relaxed)),
            );
        }
        if !is_up {
            // The link may have been killed a moment ago.
            let just_now = matches!(link.stage, Stage::Up(_)).then_some(cx.now_ms);
            visitor.add(
                "master_link_down_since_seconds",
                seconds_since(just_now.or(link.down_since_ms)),
            );
        }
        if let Some(master) = link.master() {
            visitor.add(
                "master_link_up_since_seconds",
                registry::seconds_since(cx, master.connected_ms),
            );
            visitor.add("master_client_io_thread", master.address.reactor);
        }
        let statistics = &self.link_statistics;
        let outage_seconds =
            link.down_since_ms.map_or(0, |since_ms| registry::seconds_since(cx, since_ms));
        visitor.add_counter(
            "total_disconnect_time_sec",
            (statistics.disconnected_ms / 1000 + outage_seconds) as u64,
        );
        visitor.add("master_current_sync_attempts", statistics.current_attempts);
        visitor.add("master_total_sync_attempts", statistics.total_attempts);
        // A full sync uses one connection, so a replica buffers none of the stream.
        visitor.add("replica_full_sync_buffer_size", 0);
        visitor.add("replica_full_sync_buffer_peak", 0);
        self.faults.reason.iter().for_each(|reason| visitor.add("master_link_error", &reason[..]));
        // Sentinel never promotes a replica whose priority is zero.
        visitor.add(
            "slave_priority",
            if self.faults.reason.is_some() { 0 } else { config.replica_priority },
        );
        visitor.add("slave_read_only", config.replica_read_only);
        visitor.add("replica_announced", config.replica_announced);
    }

    fn describe_replicas(&self, cx: &Context, visitor: &mut dyn MetricVisitor) {
        visitor.add("connected_slaves", self.connected().count());
        self.healthy_count(cx)
            .iter()
            .for_each(|count| visitor.add("min_slaves_good_slaves", *count));
        for (index, replica) in self.connected().enumerate() {
            let (state, lag) = match replica.phase {
                Phase::Waiting | Phase::Spooling => ("wait_bgsave", 0),
                Phase::Receiving if replica.is_diskless(cx.config()) => ("wait_bgsave", 0),
                Phase::Receiving => ("send_bulk", 0),
                Phase::Loading | Phase::Online => {
                    ("online", registry::seconds_since(cx, replica.heard_ms))
                }
            };
            let row = MetricRow::indexed("slave", "replica", index)
                .with("ip", replica.host())
                .with("port", replica.introduction.port)
                .with("state", state);
            visitor.visit_row(row.with("offset", replica.acknowledged).with("lag", lag));
        }
        let failover = match (&self.failover, &self.link) {
            (None, _) => "no-failover",
            (Some(_), None) => "waiting-for-sync",
            (Some(_), Some(_)) => "failover-in-progress",
        };
        visitor.add("master_failover_state", failover);
    }

    /// Where Redis names a byte, it counts from one.
    fn describe_history(&self, visitor: &mut dyn MetricVisitor) {
        let history = &self.history;
        let (former, kept) = (history.former.as_ref(), history.kept_bytes() as u64);
        visitor.add("master_replid", &history.id[..]);
        visitor.add("master_replid2", former.map_or("0".repeat(ID_LEN), |(id, _)| id.clone()));
        visitor.add("master_repl_offset", history.offset);
        visitor.add("second_repl_offset", former.map_or(-1, |(_, end)| *end as i64 + 1));
        visitor.add("repl_backlog_active", history.backlog.is_some());
        visitor.add("repl_backlog_size", self.backlog_size);
        visitor.add(
            "repl_backlog_first_byte_offset",
            history.backlog.as_ref().map_or(0, |_| history.offset - kept + 1),
        );
        visitor.add("repl_backlog_histlen", kept);
    }

    fn describe_traffic(&self, visitor: &mut dyn MetricVisitor) {
        let traffic = &self.traffic;
        let [input, output] =
            traffic.recent_bytes.map(|bytes| MetricValue::Decimal(bytes as f64 / 1024.0, 2));
        visitor.add_counter("total_net_repl_input_bytes", traffic.received_bytes);
        visitor.add_counter("total_net_repl_output_bytes", traffic.sent_bytes);
        visitor.add("instantaneous_input_repl_kbps", input);
        visitor.add("instantaneous_output_repl_kbps", output);
        visitor.add_counter("sync_full", traffic.full_syncs);
        visitor.add_counter("sync_partial_ok", traffic.partial_syncs);
        visitor.add_counter("sync_partial_err", traffic.refused_partial_syncs);
        visitor.add("unexpected_error_replies", traffic.unexpected_errors);
    }
}

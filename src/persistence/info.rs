//! The Persistence section of INFO.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::journaling::Journaling;
use super::{Persistence, saving};
use crate::db::Context;
use crate::util::metric::{MetricValue, MetricVisitor};

impl Persistence {
    pub(super) fn describe(&self, cx: &Context, visitor: &mut dyn MetricVisitor) {
        let seconds =
            |duration: Option<Duration>| duration.map_or(-1, |time| time.as_secs() as i64);
        let status = self.status.lock();
        let (save, rewrite) = (&status.save, &status.rewrite);
        let keys = Some(&status.keys).filter(|_| status.is_job_running());
        let (written, total) = keys.map_or((0, 0), |keys| (keys.written.load(Relaxed), keys.total));

        visitor.add("loading", cx.routing().is_loading);
        // There is no fork, so these are always zero.
        for name in ["current_cow_peak", "current_cow_size", "current_cow_size_age"] {
            visitor.add(name, 0);
        }
        visitor.add_decimal("current_fork_perc", 100.0 * written as f64 / total.max(1) as f64);
        visitor.add("current_save_keys_processed", written);
        visitor.add("current_save_keys_total", total);
        visitor
            .add("rdb_changes_since_last_save", saving::count_changes(cx) - status.saved_changes);
        visitor.add(
            "rdb_bgsave_in_progress",
            save.is_running() || save.is_scheduled || self.transfers.load(Relaxed) > 0,
        );
        visitor.add("rdb_last_save_time", status.last_save_s);
        visitor.add("rdb_last_bgsave_status", MetricValue::from_status(save.failures == 0));
        visitor.add("rdb_last_bgsave_time_sec", seconds(save.last_duration));
        visitor.add("rdb_current_bgsave_time_sec", seconds(save.elapsed()));
        visitor.add("rdb_saves", save.count);
        visitor.add("rdb_saves_consecutive_failures", save.failures);
        visitor.add("rdb_last_cow_size", 0);
        visitor.add("rdb_last_load_keys_expired", status.last_load_expired_keys);
        visitor.add("rdb_last_load_keys_loaded", status.last_load_keys);
        visitor.add("aof_enabled", cx.config().appendonly);
        visitor.add("aof_rewrite_in_progress", rewrite.is_running());
        visitor.add("aof_rewrite_scheduled", rewrite.is_scheduled);
        visitor.add("aof_last_rewrite_time_sec", seconds(rewrite.last_duration));
        visitor.add("aof_current_rewrite_time_sec", seconds(rewrite.elapsed()));
        visitor.add("aof_last_bgrewrite_status", MetricValue::from_status(rewrite.failures == 0));
        visitor.add("aof_rewrites", rewrite.count);
        visitor.add("aof_rewrites_consecutive_failures", rewrite.failures);
        visitor.add(
            "aof_last_write_status",
            MetricValue::from_status(self.get_journal_failure(&status).is_none()),
        );
        for name in ["aof_last_cow_size", "module_fork_in_progress", "module_fork_last_cow_size"] {
            visitor.add(name, 0);
        }
        if cx.config().appendonly {
            let writer = Journaling::of(cx).writer.as_deref();
            visitor.add(
                "aof_current_size",
                writer.map_or(0, |writer| status.footprint.current_bytes(writer)),
            );
            visitor.add("aof_base_size", status.footprint.bytes);
            visitor.add("aof_pending_rewrite", rewrite.is_scheduled);
            visitor.add("aof_buffer_length", writer.map_or(0, |writer| writer.unwritten_bytes()));
            visitor.add("aof_pending_bio_fsync", writer.is_some_and(|writer| writer.is_syncing()));
            let lag =
                writer.map_or(0, |writer| writer.last_number().saturating_sub(writer.synced()));
            visitor.add("journal_unsynced_batches", lag);
            // A write is never delayed for a sync.
            visitor.add("aof_delayed_fsync", 0);
            visitor
                .add("journal_unsynced_bytes", writer.map_or(0, |writer| writer.unsynced_bytes()));
        }
        if let Some((loading, _)) = &status.loading {
            let (percent, elapsed_s) =
                (loading.percent(), (cx.now_ms - loading.start_ms) as f64 / 1000.0);
            visitor.add("loading_start_time", loading.start_ms / 1000);
            visitor.add("loading_total_bytes", loading.total_bytes);
            visitor.add("loading_loaded_bytes", loading.loaded_bytes.load(Relaxed));
            visitor.add_decimal("loading_loaded_perc", percent);
            let remaining_s =
                if percent > 0.0 { elapsed_s * (100.0 - percent) / percent } else { 1.0 };
            visitor.add("loading_eta_seconds", remaining_s as u64);
        }
    }
}

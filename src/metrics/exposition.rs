//! Renders metrics for Prometheus. They are collected at each scrape, so the `metrics` crate, which
//! only this module uses, is never on a command's path.

use metrics::{Label, counter, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::{info, totals};
use crate::command::Command;
use crate::db::{CommandStats, Context, Histogram};
use crate::util::metric::{MetricRow, MetricValue, MetricVisitor, Series};

/// The bounds of the latency buckets are these powers of two, in ns: from 256 ns to 17 s.
const BUCKET_POWERS: [u32; 14] = [8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34];
/// The metrics at one position in the order, to be rendered without holding a shard.
#[derive(Default)]
pub struct Scrape {
    values: Vec<(String, MetricValue)>,
    rows: Vec<MetricRow>,
    commands: Vec<(&'static Command, CommandStats)>,
    histograms: Vec<(&'static Command, Histogram)>,
    batch_sizes: Vec<u64>,
    batched_operations: u64,
}

impl MetricVisitor for Scrape {
    fn visit(&mut self, name: &str, value: MetricValue) {
        self.values.push((name.into(), value));
    }

    fn visit_row(&mut self, row: MetricRow) {
        self.rows.push(row);
    }
}

impl Scrape {
    /// Collects the metrics, and leaves formatting to [`Scrape::render`]. Needs every shard.
    pub fn take(cx: &Context) -> Scrape {
        let mut scrape = Scrape::default();
        for (_, section) in info::select_sections(&[]) {
            info::visit_section(cx, section, &mut scrape);
        }
        let totals = cx.shared.services.metrics.totals.lock();
        let classes = 0..cx.shared.reactors[0].traffic.batch_sizes.len();
        Scrape {
            commands: totals::by_command(cx),
            histograms: totals::histograms(cx, |_| true),
            batch_sizes: classes
                .map(|class| totals.traffic(cx, |traffic| &traffic.batch_sizes[class]))
                .collect(),
            batched_operations: totals.traffic(cx, |traffic| &traffic.batched_operations),
            ..scrape
        }
    }

    pub fn render(&self) -> String {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            self.values.iter().for_each(|(name, value)| record_value(name, value, Vec::new()));
            self.rows.iter().for_each(record_row);
            self.record_commands();
            self.record_load();
        });
        recorder.handle().render()
    }

    /// The exporter takes histograms one sample at a time, so these are recorded as their
    /// individual series.
    fn record_commands(&self) {
        for (command, stats) in &self.commands {
            let label = [("command", command.name)];
            counter!("rutile_command_calls_total", &label).absolute(stats.calls);
            counter!("rutile_command_rejected_calls_total", &label).absolute(stats.rejected_calls);
            counter!("rutile_command_failed_calls_total", &label).absolute(stats.failed_calls);
            gauge!("rutile_command_duration_seconds_sum", &label).set(stats.nanos as f64 / 1e9);
        }
        for (command, histogram) in &self.histograms {
            let bounded = BUCKET_POWERS.map(|power| {
                let nanos = 1u64 << power;
                ((nanos as f64 / 1e9).to_string(), histogram.count_between(0, nanos - 1))
            });
            for (le, count) in bounded.into_iter().chain([("+Inf".into(), histogram.len())]) {
                counter!("rutile_command_duration_seconds_bucket", "command" => command.name, "le" => le).absolute(count);
            }
            counter!("rutile_command_duration_seconds_count", "command" => command.name)
                .absolute(histogram.len());
        }
    }

    fn record_load(&self) {
        let mut batches = 0;
        for (class, count) in self.batch_sizes.iter().enumerate() {
            batches += count;
            let le = if class + 1 < self.batch_sizes.len() {
                (1 << class).to_string()
            } else {
                "+Inf".into()
            };
            counter!("rutile_batch_size_bucket", "le" => le).absolute(batches);
        }
        counter!("rutile_batch_size_count").absolute(batches);
        counter!("rutile_batch_size_sum").absolute(self.batched_operations);
    }
}

fn record_row(row: &MetricRow) {
    let Some(Series { family, label_name, label_value }) = &row.series else { return };
    for (field, value) in &row.fields {
        // Prometheus reserves the suffix `_count` for histograms, and spells units out.
        let name =
            format!("{family}_{field}").replace("_count", "").replace("_usec", "_microseconds");
        record_value(&name, value, vec![Label::new(*label_name, label_value.clone())]);
    }
}

fn record_value(name: &str, value: &MetricValue, labels: Vec<Label>) {
    let number = match *value {
        MetricValue::Counter(count) => {
            let name = format!("rutile_{}_total", name.trim_start_matches("total_"));
            return counter!(name, labels).absolute(count);
        }
        MetricValue::Label(text) => {
            let name = format!("rutile_{}_info", name.trim_start_matches("rutile_"));
            return gauge!(name, "name" => text).set(1);
        }
        MetricValue::Text(_) => return,
        MetricValue::Gauge(number) => number as f64,
        MetricValue::Decimal(number, _) => number,
        MetricValue::Health(is_healthy, _) => is_healthy.into(),
    };
    gauge!(format!("rutile_{name}"), labels).set(number);
}

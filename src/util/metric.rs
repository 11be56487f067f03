//! Typed metrics. A source reports them to a [`MetricVisitor`], which renders INFO or Prometheus text.

use std::fmt::{self, Display};

/// A section of INFO.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Server,
    Clients,
    Memory,
    Persistence,
    Threads,
    Stats,
    Replication,
    Cpu,
    Hotkeys,
    Modules,
    Commandstats,
    Errorstats,
    Latencystats,
    Cluster,
    Shards,
    Keyspace,
    Keysizes,
}

#[derive(Clone)]
pub enum MetricValue {
    /// A total that only increases, until CONFIG RESETSTAT.
    Counter(u64),
    Gauge(i128),
    /// A gauge, and the number of decimal digits that INFO shows.
    Decimal(f64, usize),
    /// Whether something works, and INFO's word for that state.
    Health(bool, &'static str),
    /// Text that Prometheus gets as the label of an `_info` series.
    Label(&'static str),
    /// Text that only INFO shows.
    Text(String),
}

impl MetricValue {
    /// Returns `ok` or `err`.
    pub fn from_status(is_ok: bool) -> MetricValue {
        MetricValue::Health(is_ok, if is_ok { "ok" } else { "err" })
    }
}

impl Display for MetricValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            MetricValue::Counter(count) => count.fmt(formatter),
            MetricValue::Gauge(number) => number.fmt(formatter),
            MetricValue::Decimal(number, digits) => write!(formatter, "{number:.digits$}"),
            MetricValue::Health(_, text) | MetricValue::Label(text) => text.fmt(formatter),
            MetricValue::Text(text) => text.fmt(formatter),
        }
    }
}

macro_rules! impl_from_integers {
    ($($integer:ty),+) => {$(
        impl From<$integer> for MetricValue {
            fn from(number: $integer) -> MetricValue {
                MetricValue::Gauge(number as i128)
            }
        }
    )+};
}

impl_from_integers!(bool, u8, u16, u32, u64, usize, i32, i64, i128, isize);

impl From<String> for MetricValue {
    fn from(text: String) -> MetricValue {
        MetricValue::Text(text)
    }
}

impl From<&str> for MetricValue {
    fn from(text: &str) -> MetricValue {
        MetricValue::Text(text.into())
    }
}

/// The metrics of one database, shard, replica or the like: one `name:a=1,b=2` line in INFO.
pub struct MetricRow {
    /// Need not be UTF-8, because scripts choose their own error codes.
    pub name: Vec<u8>,
    /// `None` if Prometheus does not get the row.
    pub series: Option<Series>,
    pub fields: Vec<(String, MetricValue)>,
}

/// A row's fields become the series `rutile_<family>_<field>{<label_name>="<label_value>"}`.
pub struct Series {
    pub family: &'static str,
    pub label_name: &'static str,
    pub label_value: String,
}

impl MetricRow {
    pub fn new(name: impl Into<Vec<u8>>) -> MetricRow {
        MetricRow { name: name.into(), series: None, fields: Vec::new() }
    }

    /// Returns the row `<prefix><index>`, which Prometheus gets with `family` as its label name.
    pub fn indexed(prefix: &str, family: &'static str, index: usize) -> MetricRow {
        let series = Series { family, label_name: family, label_value: index.to_string() };
        MetricRow { series: Some(series), ..MetricRow::new(format!("{prefix}{index}")) }
    }

    pub fn with(mut self, name: impl Into<String>, value: impl Into<MetricValue>) -> MetricRow {
        self.fields.push((name.into(), value.into()));
        self
    }
}

pub trait MetricVisitor {
    fn visit(&mut self, name: &str, value: MetricValue);
    fn visit_row(&mut self, row: MetricRow);
}

impl dyn MetricVisitor + '_ {
    /// Reports a number as a gauge, or a string as text.
    pub fn add(&mut self, name: impl AsRef<str>, value: impl Into<MetricValue>) {
        self.visit(name.as_ref(), value.into());
    }

    pub fn add_counter(&mut self, name: impl AsRef<str>, count: u64) {
        self.visit(name.as_ref(), MetricValue::Counter(count));
    }

    /// Reports a gauge that INFO shows with two decimal digits.
    pub fn add_decimal(&mut self, name: impl AsRef<str>, number: f64) {
        self.visit(name.as_ref(), MetricValue::Decimal(number, 2));
    }
}

//! INFO: renders the metrics of each requested section as `name:value` lines.

pub(super) mod activity;
pub(super) mod state;

pub use state::process_lines;

use std::fmt::Display;

use crate::command::Command;
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Reply, Result};
use crate::util::metric::{MetricRow, MetricValue, MetricVisitor, Section};

/// The narrowest argument of INFO that includes a section without naming it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Selection {
    Default,
    All,
    /// The section is too slow for a monitor that asks for everything.
    Never,
}

const SECTIONS: &[(&str, Section, Selection)] = &[
    ("Server", Section::Server, Selection::Default),
    ("Clients", Section::Clients, Selection::Default),
    ("Memory", Section::Memory, Selection::Default),
    ("Persistence", Section::Persistence, Selection::Default),
    ("Threads", Section::Threads, Selection::Default),
    ("Stats", Section::Stats, Selection::Default),
    ("Replication", Section::Replication, Selection::Default),
    ("CPU", Section::Cpu, Selection::Default),
    ("Hotkeys", Section::Hotkeys, Selection::Default),
    ("Modules", Section::Modules, Selection::Default),
    ("Commandstats", Section::Commandstats, Selection::All),
    ("Errorstats", Section::Errorstats, Selection::Default),
    ("Latencystats", Section::Latencystats, Selection::All),
    ("Cluster", Section::Cluster, Selection::Default),
    ("Shards", Section::Shards, Selection::Default),
    ("Keyspace", Section::Keyspace, Selection::Default),
    ("Keysizes", Section::Keysizes, Selection::Never),
];

/// The text of an INFO reply.
#[derive(Default)]
pub struct Lines(pub Vec<u8>);

impl Lines {
    pub fn begin_section(&mut self, title: &str) {
        let separator = if self.0.is_empty() { "" } else { "\r\n" };
        self.0.extend(format!("{separator}# {title}\r\n").bytes());
    }

    pub fn add(&mut self, name: impl Display, value: impl Display) {
        self.add_line(name.to_string().as_bytes(), &value.to_string());
    }

    /// Replaces line breaks in `value`, such as a path, so that it cannot forge another field.
    fn add_line(&mut self, name: &[u8], value: &str) {
        self.0.extend([name, b":", value.replace(['\r', '\n'], " ").as_bytes(), b"\r\n"].concat());
    }
}

impl MetricVisitor for Lines {
    fn visit(&mut self, name: &str, value: MetricValue) {
        self.add(name, value);
    }

    fn visit_row(&mut self, row: MetricRow) {
        let fields: Vec<_> =
            row.fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
        self.add_line(&row.name, &fields.join(","));
    }
}

pub fn command() -> Command {
    Command::exclusive("info", -1, info, "loading stale @dangerous")
        .tips("nondeterministic_output request_policy:all_shards response_policy:special")
        .doc("1.0.0", "[section [section ...]]", "Gives the server's state and counters.")
}

/// INFO [section [section ...]]
fn info(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let mut lines = Lines::default();
    for (title, section) in select_sections(&args[1..]) {
        lines.begin_section(title);
        visit_section(cx, section, &mut lines);
    }
    reply.verbatim(b"txt", lines.0);
    Ok(())
}

/// Returns the sections that INFO's arguments, `words`, select, each with its title.
pub fn select_sections(words: Args) -> impl Iterator<Item = (&'static str, Section)> {
    let is_named = |name: &str| words.iter().any(|word| word.is(name));
    let selection = match words {
        _ if is_named("all") || is_named("everything") => Some(Selection::All),
        _ => (words.is_empty() || is_named("default")).then_some(Selection::Default),
    };
    SECTIONS
        .iter()
        .filter(move |(title, _, narrowest)| Some(*narrowest) <= selection || is_named(title))
        .map(|&(title, section, _)| (title, section))
}

/// Reports every service's metrics in `section` to `visitor`. Needs every shard.
pub fn visit_section(cx: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
    for source in cx.shared.services.metric_sources() {
        source.visit_metrics(cx, section, visitor);
    }
}

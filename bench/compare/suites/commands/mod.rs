//! Every data command, on small values (10,000 keys of 10 elements or 32 bytes) and on large ones
//! (128 keys of 1,000 elements or 16 KB). `families.rs` has the workloads.

mod families;

use std::collections::BTreeSet;
use std::io;

use crate::scenario::{Fill, Group, Pace, Row, Suite, fill, group, row};
use crate::server::Server;
use families::{FAMILIES, Family, UNTIMED};

const COMMANDS_PER_TRANSACTION: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Pipelined,
    Unpipelined,
    Multi,
    Lua,
}

#[derive(Clone, Copy, PartialEq)]
struct Size {
    name: &'static str,
    keys: u64,
    elements: usize,
    bytes: usize,
}

const SMALL: Size = Size { name: "small", keys: 10_000, elements: 10, bytes: 32 };
const LARGE: Size = Size { name: "large", keys: 128, elements: 1000, bytes: 16_000 };
const TENFOLD: Size = Size { name: "tenfold", keys: 32, elements: 10_000, bytes: 160_000 };

pub fn pipelined() -> Suite {
    Suite { mean_target: Some(2.0), ..suite(Mode::Pipelined, &[SMALL, LARGE]) }
}

pub fn unpipelined() -> Suite {
    suite(Mode::Unpipelined, &[SMALL, LARGE])
}

pub fn in_transactions() -> Suite {
    suite(Mode::Multi, &[SMALL, LARGE])
}

pub fn from_lua() -> Suite {
    suite(Mode::Lua, &[SMALL, LARGE])
}

pub fn tenfold() -> Suite {
    suite(Mode::Pipelined, &[TENFOLD])
}

fn suite(client_state: Mode, sizes: &[Size]) -> Suite {
    let groups = FAMILIES.iter().flat_map(|family| sizes.iter().map(move |size| (family, *size)));
    Suite {
        groups: groups.map(|(family, size)| family_group(family, size, client_state)).collect(),
        mean_target: Some(1.0),
        pace: Pace { rounds: 3, round_ms: 10 },
        worst_first: true,
        check: Some(every_command_is_timed),
        ..Suite::default()
    }
}

fn every_command_is_timed(global: &Server) -> io::Result<()> {
    let timed: BTreeSet<_> = FAMILIES
        .iter()
        .flat_map(|family| [family.small, family.part, family.whole].concat())
        .flat_map(commands)
        .flat_map(|words| [words[0].into(), words[..words.len().min(2)].join("|")])
        .chain(UNTIMED.iter().map(|name| name.to_string()))
        .map(|name: String| name.to_lowercase())
        .collect();
    let mut missing = BTreeSet::new();
    for category in ["read", "write", "keyspace"] {
        let names = global.call(&["COMMAND", "LIST", "FILTERBY", "ACLCAT", category])?;
        let is_missing = |name: &&str| !timed.contains(*name) && !name.ends_with("|help");
        missing.extend(names.lines().filter(is_missing).map(String::from));
    }
    match missing.is_empty() {
        true => Ok(()),
        false => Err(io::Error::other(format!("data commands with no workload: {missing:?}"))),
    }
}

fn commands(workload: &str) -> impl Iterator<Item = Vec<&str>> {
    let commands = workload.trim_start_matches('?').split(" ; ");
    commands.map(|command| command.split_whitespace().collect())
}

fn family_group(family: &Family, size: Size, client_state: Mode) -> Group {
    let small = if size == SMALL { family.small } else { &[] };
    let quick = small.iter().chain(family.part).map(|workload| (workload, false));
    let whole = family.whole.iter().map(|workload| (workload, size != SMALL));
    let rows = whole.chain(quick).map(|(workload, is_slow)| {
        let name = format!("{}: {}, {}", family.name, title(workload), size.name);
        workload_row(name, workload, size, client_state, is_slow)
    });
    let data: Vec<_> = family.data.iter().map(|text| size.data(text)).collect();
    Group { server_args: family.server_args, ..group(data, rows.collect::<Vec<_>>()) }
}

/// A workload's commands and options, without their operands.
fn title(workload: &str) -> String {
    let is_keyword = |word: &&str| word.starts_with(|first: char| first.is_ascii_uppercase());
    let keywords =
        |words: Vec<&str>| words.into_iter().filter(is_keyword).collect::<Vec<_>>().join(" ");
    commands(workload).map(keywords).collect::<Vec<_>>().join(" + ")
}

fn workload_row(
    name: String,
    workload: &str,
    size: Size,
    client_state: Mode,
    is_slow: bool,
) -> Row {
    let requests = workload.trim_start_matches('?');
    let (script, template, depth) = match client_state {
        Mode::Pipelined => (None, requests.into(), 64),
        Mode::Unpipelined => (None, requests.into(), 1),
        Mode::Multi => {
            let copies = COMMANDS_PER_TRANSACTION.div_ceil(commands(workload).count());
            let body = vec![requests.replace(" ; ", " & "); if is_slow { 1 } else { copies }];
            (None, format!("MULTI & {} & EXEC", body.join(" & ")), 8)
        }
        Mode::Lua => {
            let (script, call) = as_script(workload);
            (Some(script), call, 64)
        }
    };
    let (connections, depth) = match client_state {
        _ if is_slow => (2, depth.min(16)),
        Mode::Unpipelined => (16, depth),
        _ => (8, depth),
    };
    // Rising numbers rise only as one connection sends them.
    let connections = if workload.contains("{^") { 1 } else { connections };
    let row = row(name, depth, size.spell(&template)).connections(connections).one_shard(1.0);
    let row = if workload.starts_with('?') { row.with_misses() } else { row };
    Row { script, peers_may_lack: true, ..row }
}

/// A script that makes the workload's calls, and the request that runs it.
fn as_script(workload: &str) -> (String, String) {
    let (mut keys, mut arguments, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for words in commands(workload) {
        let operand = |word| {
            let (table, list) = match word {
                "$K" | "$k" | "$O" | "$o" | "$T" | "$t" => ("KEYS", &mut keys),
                _ if word.contains(['{', '$']) => ("ARGV", &mut arguments),
                _ => return format!("'{word}'"),
            };
            list.push(word);
            format!("{table}[{}]", list.len())
        };
        let operands: Vec<_> = words.into_iter().map(operand).collect();
        calls.push(format!("reply = redis.call({})", operands.join(", ")));
    }
    let script = format!("local reply {} return reply", calls.join(" "));
    (script, format!("EVALSHA SHA {} {} {}", keys.len(), keys.join(" "), arguments.join(" ")))
}

impl Size {
    /// Turns the signs of `families.rs` into the notation of `template.rs`.
    fn spell(self, text: &str) -> String {
        let Size { keys, elements, bytes, .. } = self;
        // An index may not begin with a zero.
        let (lead, indexes) = if self == SMALL { ("", 10) } else { ("4", elements / 10) };
        [
            ("$K", format!("k:{{{keys}}}")),
            ("$k", format!("k:{{={keys}}}")),
            ("$O", format!("o:{{{keys}}}")),
            ("$o", format!("o:{{={keys}}}")),
            ("$T", format!("t:{{{keys}}}")),
            ("$t", format!("t:{{={keys}}}")),
            ("$E", format!("{{{elements}}}")),
            ("$e", format!("{{={elements}}}")),
            ("$I", format!("{lead}{{{indexes}}}")),
            ("$i", format!("{lead}{{={indexes}}}")),
            ("$N", elements.to_string()),
            ("$V", format!("{{x{bytes}}}")),
        ]
        .iter()
        .fold(text.into(), |text: String, (sign, meaning)| text.replace(sign, meaning))
    }

    /// Makes each key in turn. The part in `<…>` is repeated for each element, whose number is `#`.
    fn data(self, text: &str) -> Fill {
        let digits = (self.elements - 1).to_string().len();
        let parts = text.split(['<', '>']).enumerate().map(|(index, part)| {
            let element = |number| part.replace('#', &format!("{number:0digits$}"));
            match index % 2 {
                0 => part.into(),
                _ => (0..self.elements).map(element).collect::<Vec<_>>().join(" "),
            }
        });
        let (random, next) = (format!("{{{}}}", self.keys), format!("{{+{}}}", self.keys));
        fill(self.keys, self.spell(&parts.collect::<String>()).replace(&random, &next))
    }
}

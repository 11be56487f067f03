//! Holds the templates to the command table.

use std::collections::{BTreeMap, BTreeSet};

use super::families;
use super::grammar::{Draw, Grammar};
use crate::support::{Server, Value};

/// Data commands that cannot be compared here, by the start of their names.
const UNCOMPARED: [&str; 9] = [
    // Stock Redis lacks them.
    "bf.",
    "memory|bigkeys",
    "memory|hotkeys",
    // They need other servers, or say nothing about the data.
    "cluster|",
    "trimslots",
    "migrate",
    "lolwut",
    "pfselftest",
    "function|restore",
];

/// The keywords in COMMAND DOCS of a command or of one of its arguments.
fn keywords(docs: &Value) -> Vec<String> {
    let parts = docs.pairs().into_iter().map(|(name, part)| match &*name.text() {
        "token" => vec![part.text().to_lowercase()],
        "arguments" => part.items().iter().flat_map(keywords).collect(),
        _ => Vec::new(),
    });
    parts.flatten().collect()
}

/// The words that the templates put in each command and subcommand.
fn words_by_command() -> BTreeMap<String, BTreeSet<String>> {
    const DRAWS: usize = 200;
    let (mut grammar, mut rng) = (Grammar::default(), fastrand::Rng::with_seed(1));
    let mut sent = BTreeMap::<String, BTreeSet<String>>::new();
    for family in families::ALL {
        let templates = family.commands.iter().chain(family.setup);
        for template in templates.flat_map(|template| [template; DRAWS]) {
            for words in Draw::commands(template.text, &mut grammar, &mut rng, family, &[family]) {
                let lower = |word: &Vec<u8>| String::from_utf8_lossy(word).to_lowercase();
                let words: Vec<_> = words.iter().take(16).map(lower).collect();
                for name in [words[0].clone(), words[..words.len().min(2)].join("|")] {
                    sent.entry(name).or_default().extend(words.iter().cloned());
                }
            }
        }
    }
    sent
}

#[test]
fn the_templates_reach_every_data_command_and_option() {
    let sent = words_by_command();
    let server = Server::rutile().start();
    let (mut client, mut missing) = (server.client(), BTreeSet::new());
    for category in ["read", "write", "keyspace"] {
        for name in client.ok(format!("COMMAND LIST FILTERBY ACLCAT {category}")).texts() {
            if name.ends_with("|help") || UNCOMPARED.iter().any(|start| name.starts_with(start)) {
                continue;
            }
            let options = keywords(&client.ok(format!("COMMAND DOCS {name}")).field(&name));
            match sent.get(&name) {
                Some(words) => {
                    let unsent = options.iter().filter(|option| !words.contains(*option));
                    missing.extend(unsent.map(|option| format!("{name} {option}")));
                }
                None => _ = missing.insert(name),
            }
        }
    }
    assert!(missing.is_empty(), "no template has {missing:?}");
}

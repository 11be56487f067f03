//! Holds `docs/compatibility.md` to the command table, and to stock Redis's.

use std::collections::BTreeSet;

use crate::support::*;

/// The names in backticks under a heading, as COMMAND LIST spells them.
fn documented(heading: &str) -> BTreeSet<String> {
    let page = include_str!("../../docs/compatibility.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    section
        .split('`')
        .skip(1)
        .step_by(2)
        .map(|name| name.to_lowercase().replace(' ', "|"))
        .collect()
}

fn commands(launch: ServerBuilder) -> BTreeSet<String> {
    let names = launch.start().client().ok("COMMAND LIST").texts();
    names.iter().map(|name| name.to_lowercase()).collect()
}

#[test]
#[ignore = "needs stock Redis"]
fn the_page_lists_every_missing_and_added_command() {
    let (ours, theirs) = (commands(Server::rutile()), commands(Server::redis()));
    assert_eq!(&theirs - &ours, documented("Missing commands"));
    assert_eq!(&ours - &theirs, documented("Added commands"));
}

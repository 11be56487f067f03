//! Writes the machine's directives into the config file, each where its older form stood.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::{fs, io};

use super::machine::{Directive, Words, text};
use crate::config::{self, Config};
use crate::util::fs::replace_file;
use crate::util::words;

/// Durably, and all or nothing.
pub fn save(path: &Path, directives: Vec<Directive>) -> io::Result<()> {
    let old = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    replace_file(path, &merge(&old, directives))
}

/// Returns the `sentinel` directives to load. [`save`] copies those of included files and flags to
/// the main file, so its newer lines replace theirs on the same subject.
pub fn select_directives(config: &Config) -> Vec<&config::Directive> {
    let main_file = config.file.as_ref().map(|path| path.display().to_string());
    let is_in_main_file = |line: &config::Directive| Some(&line.source) == main_file.as_ref();
    let lines = config.sentinel_directives.iter();
    let saved_subjects: BTreeSet<_> = lines
        .clone()
        .filter(|line| is_in_main_file(line))
        .map(|line| subject(&line.words))
        .collect();
    // Options from a flag or an included file still apply; only the discovered state is replaced.
    let is_state = |name: &str| name == "monitor" || name.starts_with("known-");
    lines
        .filter(|line| {
            let subject = subject(&line.words);
            is_in_main_file(line) || !is_state(&subject.0) || !saved_subjects.contains(&subject)
        })
        .collect()
}

/// What a line is about: its name and, if it has one, its group.
fn subject(words: &[Vec<u8>]) -> (String, Option<Vec<u8>>) {
    let name = text(&words[0]).to_ascii_lowercase().replace("known-slave", "known-replica");
    (name, words.get(1).filter(|_| words.len() > 2).cloned())
}

fn sentinel_words(line: &[u8]) -> Option<Words> {
    let mut words = words::split(line)?;
    (words.len() > 1 && words.remove(0).eq_ignore_ascii_case(b"sentinel")).then_some(words)
}

fn spell(words: &Words) -> Vec<u8> {
    format!("sentinel {}\n", words::spell_line(words)).into_bytes()
}

fn merge(old: &[u8], directives: Vec<Directive>) -> Vec<u8> {
    let mut by_subject: BTreeMap<_, VecDeque<usize>> = BTreeMap::new();
    for (index, directive) in directives.iter().enumerate() {
        by_subject.entry(subject(&directive.words)).or_default().push_back(index);
    }
    let mut unplaced: Vec<_> = directives.into_iter().map(Some).collect();
    let mut new = Vec::new();
    let old = old.strip_prefix(words::BYTE_ORDER_MARK).unwrap_or(old);
    for line in old.split_inclusive(|&byte| byte == b'\n') {
        let Some(words) = sentinel_words(line) else {
            new.extend(line);
            continue;
        };
        let successor = by_subject.get_mut(&subject(&words)).and_then(VecDeque::pop_front);
        match successor.and_then(|index| unplaced[index].take()) {
            Some(directive) if directive.words == words => new.extend(line),
            Some(directive) => new.extend(spell(&directive.words)),
            None => {}
        }
    }
    if new.last().is_some_and(|&last| last != b'\n') {
        new.push(b'\n');
    }
    for directive in unplaced.into_iter().flatten().filter(|directive| !directive.is_default) {
        new.extend(spell(&directive.words));
    }
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_places_and_comments() {
        let old = "# a\nSENTINEL parallel-syncs m 1\nsentinel monitor m ::1 1 2\n# b\n\
                   sentinel known-slave m ::1 2\nsentinel monitor gone ::1 3 2\nport 1";
        let directive = |(line, is_default): (&str, bool)| Directive {
            words: words::split(line.as_bytes()).unwrap(),
            is_default,
        };
        let directives = [
            ("monitor m ::1 2 2", false),
            ("parallel-syncs m 1", true),
            ("failover-timeout m 180000", true),
            (r#"auth-pass m "a\nport 2""#, false),
            ("known-replica m ::1 1", false),
        ];
        let new = "# a\nSENTINEL parallel-syncs m 1\nsentinel monitor m ::1 2 2\n# b\n\
                   sentinel known-replica m ::1 1\nport 1\nsentinel auth-pass m \"a\\nport 2\"\n";
        assert_eq!(text(&merge(old.as_bytes(), directives.map(directive).into())), new);
    }
}

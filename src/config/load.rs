//! Reads config files. The first wrong line stops it, with its place and the cause.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::syntax::{Outcome, WRONG_COUNT, Words, require};
use super::{Config, SETTINGS, Setting};
use crate::util::{glob, os_error_text, words};

const MAX_INCLUDE_DEPTH: usize = 16;
/// Directives that are not settings.
const STATEMENTS: [&str; 5] = ["include", "user", "rename-command", "loadmodule", "sentinel"];

/// Why the server cannot start with this configuration, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("*** FATAL CONFIG FILE ERROR ***\n{0}")]
pub struct ConfigError(pub String);

/// A line that another module interprets.
#[derive(Clone)]
pub struct Directive {
    /// The words after the directive's name.
    pub words: Vec<Vec<u8>>,
    /// Where the line is and what it says, without its secrets.
    place: String,
    /// The file that holds the line, or "the command line" or "standard input".
    pub source: String,
}

impl Directive {
    /// An error that points at this line.
    pub fn error(&self, cause: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("{}\n{cause}", self.place))
    }
}

impl Config {
    pub(super) fn load_file(&mut self, path: &Path, depth: usize) -> Result<(), ConfigError> {
        let name = path.display().to_string();
        let text = fs::read(path).map_err(|error| {
            ConfigError(format!("can't open config file '{name}': {}", os_error_text(&error)))
        })?;
        self.load_text(&name, &text, depth)
    }

    pub(super) fn load_text(
        &mut self,
        source: &str,
        text: &[u8],
        depth: usize,
    ) -> Result<(), ConfigError> {
        let lines =
            words::lines(text).map_err(|cause| ConfigError(format!("{source}: {cause}")))?;
        for (number, line) in lines {
            let place =
                format!("Reading {source}, at line {number}\n>>> '{}'", without_secrets(line));
            let mut directive = Directive { words: Vec::new(), place, source: source.into() };
            directive.words = words::split(line)
                .ok_or_else(|| directive.error("Unbalanced quotes in configuration line"))?;
            if !directive.words.is_empty() {
                let name = directive.words.remove(0).to_ascii_lowercase();
                self.load_directive(&name, directive, depth)?;
            }
        }
        Ok(())
    }

    fn load_directive(
        &mut self,
        name: &[u8],
        directive: Directive,
        depth: usize,
    ) -> Result<(), ConfigError> {
        match (name, &directive.words[..]) {
            (b"include", _) if depth == MAX_INCLUDE_DEPTH => {
                return Err(
                    directive.error("includes nest too deeply: does a file include itself?")
                );
            }
            (b"include", [pattern]) => {
                for path in expand(&self.dir, Path::new(OsStr::from_bytes(pattern))) {
                    self.load_file(&path, depth + 1)?;
                }
            }
            (b"user", [_, ..]) => self.users.push(directive),
            (b"rename-command", [_, _]) => self.renamed_commands.push(directive),
            (b"loadmodule", _) => {
                return Err(directive
                    .error("Rutile cannot load Redis modules (Bloom filters are built in)"));
            }
            (b"sentinel", []) => self.sentinel_mode = true,
            (b"sentinel", _) => self.sentinel_directives.push(directive),
            (_, words) => {
                let outcome = match Setting::find(name) {
                    Some(setting) => self.load_setting(setting, words),
                    None => Err(unknown(name)),
                };
                outcome.map_err(|cause| directive.error(cause + hint(words)))?;
            }
        }
        Ok(())
    }

    fn load_setting(&mut self, setting: &'static Setting, words: &Words) -> Outcome {
        let mut words = match words {
            [all] if setting.takes_many_words => words::split(all).ok_or(WRONG_COUNT)?,
            _ => words.to_vec(),
        };
        // `--save '""'`: one empty word stands for an empty list.
        if setting.takes_many_words && words == [b""] {
            words.clear();
        }
        if setting.traits.adds_up && self.is_given(&setting.name) && !words.is_empty() {
            words.splice(..0, setting.words(&(setting.show)(self)));
        }
        setting.assign(self, &words)
    }

    /// Fills in the defaults that depend on other settings, and checks the whole.
    pub(super) fn settle(&mut self) -> Result<(), ConfigError> {
        if !self.is_given("appendonly") {
            self.appendonly = !self.save.is_empty();
        }
        if !self.is_given("shards") && !self.server_cpulist.is_empty() {
            self.shards = self.shards.min(self.server_cpus().len());
        }
        if self.cluster_enabled {
            self.databases = 1;
        }
        if let Some(directive) = self.sentinel_directives.first().filter(|_| !self.sentinel_mode) {
            return Err(directive.error("sentinel directive while not in sentinel mode"));
        }
        let is_both = self.cluster_enabled && self.replicaof.is_some();
        require(!is_both, "replicaof directive not allowed in cluster mode").map_err(ConfigError)
    }
}

/// A line as an error message may show it.
fn without_secrets(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line).replace(char::is_control, " ");
    let name = text.split([' ', '=', ':']).next().unwrap_or_default().to_lowercase();
    // A misspelt `requirepass` holds a secret too.
    let meant = nearest(&name).unwrap_or_default();
    let is_secret = super::is_secret(meant.as_bytes())
        || ["user", "rename-command"].contains(&meant)
        || (meant == "sentinel" && text.to_lowercase().contains("pass"));
    if is_secret { format!("{name} (redacted)") } else { text }
}

fn nearest(name: &str) -> Option<&'static str> {
    let names = SETTINGS.iter().flat_map(Setting::names).chain(STATEMENTS);
    let ranked = names.map(|known| (strsim::damerau_levenshtein(name, known), known));
    ranked.min().filter(|(edits, _)| *edits <= name.len() / 2).map(|(_, known)| known)
}

fn unknown(name: &[u8]) -> String {
    let cause = "Bad directive or wrong number of arguments";
    let name = String::from_utf8_lossy(name);
    match nearest(name.split(['=', ':']).next().unwrap_or_default()) {
        Some(known) if known != name => format!("{cause}. Did you mean '{known}'?"),
        _ => cause.into(),
    }
}

fn hint(words: &Words) -> &'static str {
    if words.iter().any(|word| word.starts_with(b"#")) {
        " (a comment needs a line of its own)"
    } else if words.first().is_some_and(|word| word == b"=") {
        " (a value follows its name without '=')"
    } else {
        ""
    }
}

/// The files that a shell would find, in order. A path without wildcards need not exist.
fn expand(dir: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![dir.to_path_buf()];
    let mut has_wildcards = false;
    for part in pattern {
        let requested = part.as_bytes();
        if !requested.iter().any(|byte| b"*?[".contains(byte)) {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        has_wildcards = true;
        let matches = |name: &[u8]| {
            glob::matches(requested, name)
                && (requested.starts_with(b".") || !name.starts_with(b"."))
        };
        let entries = paths.iter().flat_map(fs::read_dir).flatten().flatten();
        let entries = entries.filter(|entry| matches(entry.file_name().as_bytes()));
        paths = entries.map(|entry| entry.path()).collect();
    }
    paths.retain(|path| !has_wildcards || path.is_file());
    paths.sort();
    paths
}

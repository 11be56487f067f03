//! Users as text: the `aclfile`, and the `user` lines of a config file.
//!
//! An error repeats a rule only if it names a command, since any other may be a password.

use std::collections::BTreeSet;

use super::{Acl, CommandInfo, RuleError, lossy, selector};
use crate::config::{Config, ConfigError, Directive, PubsubDefault};
use crate::util::{os_error_text, words};

impl Acl {
    /// The users with which a server starts.
    pub fn from_config(commands: Vec<CommandInfo>, config: &Config) -> Result<Acl, ConfigError> {
        let mut acl = Acl::new(commands.into());
        acl.grant_all_channels(config.acl_pubsub_default == PubsubDefault::AllChannels);
        acl.require_password(&config.requirepass);
        acl.load_directives(&config.users)?;
        if config.aclfile.is_empty() {
            return Ok(acl);
        }
        if let Some(directive) = config.users.first() {
            return Err(directive.error("Users can be declared here or in aclfile, not in both"));
        }
        let acl = acl.read_file(&config.aclfile).map_err(ConfigError)?;
        if !config.requirepass.is_empty() && !acl.needs_password() {
            log::warn!(
                "WARNING: requirepass is ignored beside aclfile, and the default user has no password."
            );
        }
        Ok(acl)
    }

    pub(super) fn read_file(&self, path: &str) -> Result<Acl, String> {
        let text = std::fs::read(path).map_err(|error| {
            format!("Error loading ACLs, opening file '{path}': {}", os_error_text(&error))
        })?;
        self.with_file(path, &text)
    }

    fn load_directives(&mut self, directives: &[Directive]) -> Result<(), ConfigError> {
        let mut seen = BTreeSet::new();
        for directive in directives {
            // CONFIG REWRITE cannot edit an included file, so a later source may redefine a user.
            let words: Vec<&[u8]> = directive.words.iter().map(Vec::as_slice).collect();
            let (name, rules) = (words[0], &words[1..]);
            let outcome = match seen.insert((name, &directive.source)) {
                true => self.declare(name, rules),
                false => Err(DUPLICATE.into()),
            };
            outcome.map_err(|cause| {
                directive.error(format!("Error in user declaration '{}': {cause}", lossy(name)))
            })?;
        }
        Ok(())
    }

    /// Returns the `user` lines that give these users when they follow the lines in `included`.
    pub fn list_declarations(
        &self,
        included: &[Directive],
    ) -> Result<Vec<Vec<Vec<u8>>>, ConfigError> {
        let mut included_acl = self.clone();
        included_acl.load_directives(included)?;
        let included_names = BTreeSet::from_iter(included.iter().map(|line| &line.words[0][..]));
        let is_unchanged = |user: &super::User| {
            included_names.contains(user.name())
                && included_acl
                    .user(user.name())
                    .is_some_and(|old| old.declaration() == user.declaration())
        };
        let changed =
            self.users().filter(|user| !is_unchanged(user)).map(|user| user.declaration());
        // No line deletes a user, so a deleted one is left disabled and without permissions.
        let deleted = included_names.iter().filter(|name| self.user(name).is_none());
        let disabled = deleted.map(|name| [b"user", *name, b"reset"].map(<[u8]>::to_vec).into());
        Ok(changed.chain(disabled).collect())
    }

    /// These users replaced by those of an ACL file, or all that is wrong with it.
    pub(super) fn with_file(&self, path: &str, text: &[u8]) -> Result<Acl, String> {
        let mut acl = self.clone();
        acl.reset_default_user();
        let mut seen = BTreeSet::new();
        let mut errors = String::new();
        for (number, line) in words::lines(text).map_err(|cause| format!("{path}: {cause}"))? {
            match &file_words(line)[..] {
                [b"user", name, ..] if !seen.insert(*name) => {
                    let name = lossy(name);
                    errors += &format!("WARNING: Duplicate user '{name}' found on line {number}. ");
                }
                [b"user", name, rules @ ..] => {
                    if let Err(cause) = acl.declare(name, rules) {
                        errors += &format!("{path}:{number}: {cause}. ");
                    }
                }
                _ => {
                    let cause = "should start with user keyword followed by the username";
                    errors += &format!("{path}:{number} {cause}. ");
                }
            }
        }
        for gone in self.users.keys().filter(|name| !seen.contains(&name[..])) {
            acl.delete_user(gone);
        }
        if errors.is_empty() { Ok(acl) } else { Err(errors + UNCHANGED) }
    }

    /// What [`with_file`](Self::with_file) reads back.
    pub(super) fn to_file(&self) -> Vec<u8> {
        let line = |user: &super::User| [user.declaration().join(&b' '), vec![b'\n']].concat();
        self.users().flat_map(|user| line(user)).collect()
    }

    fn declare(&mut self, name: &[u8], rules: &[&[u8]]) -> Result<(), String> {
        if selector::has_spaces(name) {
            return Err("Spaces not allowed in ACL usernames".into());
        }
        self.install(self.blank_user(name), rules).map_err(|(rule, error)| match error {
            RuleError::UnknownName => {
                format!("Error in applying operation '{}': {error}", lossy(&rule))
            }
            _ => error.to_string(),
        })
    }
}

const DUPLICATE: &str = "Duplicate user found. A user can only be defined once in config files";
const UNCHANGED: &str =
    "WARNING: ACL errors detected, no change to the previously active ACL rules was performed";

/// An ACL file has no quoting, so the user with the empty name is written as a gap.
fn file_words(line: &[u8]) -> Vec<&[u8]> {
    let mut words: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()).collect();
    if line.starts_with(b"user  on ") || line.starts_with(b"user  off ") {
        words.insert(1, b"");
    }
    words
}

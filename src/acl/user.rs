//! One user: passwords, which are kept only as hashes, and selectors.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::{Access, CommandInfo, Denial, Request, RuleError, Selector, Target, Vocabulary};
use crate::util::words;

type Hash = [u8; 32];

#[derive(Clone)]
pub struct User {
    id: u32,
    name: Vec<u8>,
    is_enabled: bool,
    takes_any_password: bool,
    skips_sanitizing: bool,
    passwords: Vec<Hash>,
    /// The user's own permissions, then those in parentheses.
    selectors: Vec<Selector>,
    is_unrestricted: bool,
    commands: Arc<[CommandInfo]>,
}

pub(super) fn hash(password: &[u8]) -> Hash {
    Sha256::digest(password).into()
}

impl User {
    pub(super) fn new(id: u32, name: &[u8], vocabulary: &Vocabulary) -> Self {
        User {
            id,
            name: name.to_vec(),
            is_enabled: false,
            takes_any_password: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(vocabulary)],
            is_unrestricted: false,
            commands: vocabulary.commands.clone(),
        }
    }

    /// It lasts through changes, and is never given to another user. The default user's is 0.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    /// Whether [`check`](Self::check) passes every request.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    /// Whether [`check`](Self::check) reads a request's targets, which take time to find.
    pub fn restricts_targets(&self) -> bool {
        self.selectors.len() > 1 || !self.selectors[0].allows_every_target()
    }

    pub fn check(&self, request: &Request) -> Result<(), Denial> {
        let is_always_allowed = self.commands[request.command].is_always_allowed;
        let mut denial = Denial::Command;
        for selector in &self.selectors {
            match selector.check(request, is_always_allowed) {
                Ok(()) => return Ok(()),
                Err(own) => denial = denial.max(own),
            }
        }
        Err(denial)
    }

    /// Whether any selector allows this key or channel, whatever the command.
    pub fn allows(&self, name: &[u8], target: Target) -> bool {
        self.selectors.iter().any(|selector| selector.allows(name, target))
    }

    /// Whether the request may go on to read keys that it does not name, as SORT's patterns do.
    pub fn may_read_any_key_in(&self, request: &Request) -> bool {
        self.selectors.iter().any(|selector| {
            selector.allows_every_key(Access::READ) && selector.check(request, false).is_ok()
        })
    }

    pub(super) fn accepts(&self, hash: &Hash) -> bool {
        let is_known =
            self.passwords.iter().fold(Choice::from(0), |any, own| any | own.ct_eq(hash));
        self.is_enabled && (self.takes_any_password || is_known.into())
    }

    pub(super) fn apply(&mut self, rule: &[u8], vocabulary: &Vocabulary) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"" => {}
            flag @ (b"on" | b"off") => self.is_enabled = flag == b"on",
            b"sanitize-payload" => self.skips_sanitizing = false,
            b"skip-sanitize-payload" => self.skips_sanitizing = true,
            flag @ (b"nopass" | b"resetpass") => {
                self.takes_any_password = flag == b"nopass";
                self.passwords.clear();
            }
            b"clearselectors" => self.selectors.truncate(1),
            b"reset" => *self = User::new(self.id, &self.name, vocabulary),
            [b'>', ..] => self.add_password(hash(&rule[1..])),
            [b'#', ..] => self.add_password(parse_hash(&rule[1..])?),
            [b'<', ..] => self.remove_password(hash(&rule[1..]))?,
            [b'!', ..] => self.remove_password(parse_hash(&rule[1..])?)?,
            [b'(', .., b')'] => {
                let mut selector = Selector::new(vocabulary);
                for rule in words::split(&rule[1..rule.len() - 1]).ok_or(RuleError::Syntax)? {
                    selector.apply(&rule, &self.commands)?;
                }
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, &self.commands)?,
        }
        let own = &self.selectors[0];
        self.is_unrestricted = own.allows_every_target() && own.allows_every_command();
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), RuleError> {
        let found = self.passwords.iter().position(|own| *own == hash);
        self.passwords.remove(found.ok_or(RuleError::NoSuchPassword)?);
        Ok(())
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.is_enabled { "on" } else { "off" }];
        flags.extend(self.takes_any_password.then_some("nopass"));
        flags.push(if self.skips_sanitizing {
            "skip-sanitize-payload"
        } else {
            "sanitize-payload"
        });
        flags
    }

    pub fn password_hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(hex::encode)
    }

    /// The user's own permissions, then those in parentheses.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// `user name rules...`, which builds this user from nothing.
    pub fn declaration(&self) -> Vec<Vec<u8>> {
        let mut words = vec![b"user".to_vec(), self.name.clone()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.password_hashes().map(|hash| format!("#{hash}").into()));
        words.extend(self.selectors[0].rules());
        for selector in &self.selectors[1..] {
            let mut rules: Vec<_> = selector.rules().into_iter().map(inside_parentheses).collect();
            rules[0].insert(0, b'(');
            rules.last_mut().expect("there is always a command rule").push(b')');
            words.extend(rules);
        }
        words
    }
}

/// Quotes a rule that would otherwise end its selector or open a quote.
fn inside_parentheses(rule: Vec<u8>) -> Vec<u8> {
    let is_plain = !rule.ends_with(b")") && !rule.iter().any(|byte| b"\"'".contains(byte));
    if is_plain { rule } else { words::quote(&rule).into() }
}

fn parse_hash(text: &[u8]) -> Result<Hash, RuleError> {
    let mut hash = Hash::default();
    let is_hex = hex::decode_to_slice(text, &mut hash).is_ok();
    (is_hex && !text.iter().any(u8::is_ascii_uppercase)).then_some(hash).ok_or(RuleError::BadHash)
}

/// Makes one rule of each selector that is spread over several words.
pub(super) fn join_selectors(words: &[&[u8]]) -> Result<Vec<Vec<u8>>, (Vec<u8>, RuleError)> {
    let mut rules = Vec::new();
    let mut rest = words;
    while let [first, ..] = rest {
        let last = match first.starts_with(b"(") {
            true => rest.iter().position(|word| word.ends_with(b")")),
            false => Some(0),
        };
        let (rule, after) = rest.split_at(last.ok_or((first.to_vec(), RuleError::Unmatched))? + 1);
        rules.push(rule.join(&b' '));
        rest = after;
    }
    Ok(rules)
}

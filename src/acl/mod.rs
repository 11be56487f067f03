//! Users and what each may do.
//!
//! Plain data with no sockets and no clock. Commands are known only as [`CommandInfo`]s. An [`Acl`]
//! is changed by cloning it, which shares the users, and publishing the clone.

mod absent;
mod categories;
pub mod commands;
mod file;
mod log;
mod rule_error;
mod selector;
mod user;

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use rule_error::{RuleError, lossy};

pub use absent::is_absent;
pub use categories::Categories;
pub use log::{Log, Reason, Scope};
pub use selector::{Access, Denial, Request, Selector, Target};
pub use user::User;

pub const DEFAULT_USER: &[u8] = b"default";
const DEFAULT_ID: u32 = 0;

/// One command or subcommand. Its position in the list given to [`Acl::new`] identifies it.
pub struct CommandInfo {
    /// In lower case; `config|get` for a subcommand.
    pub name: String,
    pub parent: Option<usize>,
    pub categories: Categories,
    /// AUTH and the like, which no rule can forbid.
    pub is_always_allowed: bool,
}

/// What rules are read against.
#[derive(Clone)]
struct Vocabulary {
    commands: Arc<[CommandInfo]>,
    /// `acl-pubsub-default`.
    grants_all_channels: bool,
}

/// Every user. There is always one named `default`.
#[derive(Clone)]
pub struct Acl {
    vocabulary: Vocabulary,
    /// Persistent maps, so that a change costs the same however many users there are.
    users: RedBlackTreeMapSync<Vec<u8>, Arc<User>>,
    by_id: RedBlackTreeMapSync<u32, Arc<User>>,
    next_id: u32,
    /// Copied from the default user, whom nearly every request asks about.
    default_is_unrestricted: bool,
    needs_password: bool,
}

impl Acl {
    /// Only the default user, who needs no password and may do everything.
    pub fn new(commands: Arc<[CommandInfo]>) -> Self {
        let vocabulary = Vocabulary { commands, grants_all_channels: false };
        let (users, by_id, default_is_unrestricted, needs_password) = Default::default();
        let mut acl = Acl {
            vocabulary,
            users,
            by_id,
            next_id: DEFAULT_ID,
            default_is_unrestricted,
            needs_password,
        };
        acl.reset_default_user();
        acl
    }

    fn reset_default_user(&mut self) {
        let rules: [&[u8]; 6] = [b"reset", b"on", b"nopass", b"~*", b"&*", b"+@all"];
        self.set_user(DEFAULT_USER, &rules).expect("these rules are valid");
    }

    pub fn commands(&self) -> &[CommandInfo] {
        &self.vocabulary.commands
    }

    /// Whether users and selectors made or reset from now on start with every channel.
    pub fn grant_all_channels(&mut self, grants: bool) {
        self.vocabulary.grants_all_channels = grants;
    }

    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.users[DEFAULT_USER]
    }

    #[inline]
    pub fn user_by_id(&self, id: u32) -> Option<&Arc<User>> {
        self.by_id.get(&id)
    }

    /// Whether this is the default user and may do everything.
    #[inline]
    pub fn allows_default_user(&self, id: u32) -> bool {
        id == DEFAULT_ID && self.default_is_unrestricted
    }

    /// Whether a new client has to log in.
    #[inline]
    pub fn needs_password(&self) -> bool {
        self.needs_password
    }

    /// In the order of their names.
    pub fn users(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.users.values()
    }

    /// What a user of an older `Acl` has become. `None` if it was deleted, even if made again.
    pub fn successor(&self, old: &User) -> Option<&Arc<User>> {
        self.user_by_id(old.id())
    }

    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        // Hashed first, so that the time taken does not tell which users exist.
        let hash = user::hash(password);
        self.user(name).filter(|user| user.accepts(&hash))
    }

    /// ACL SETUSER: applies all of the rules or none. The error has no `ERR` in front.
    pub fn set_user(&mut self, name: &[u8], rules: &[&[u8]]) -> Result<(), String> {
        if selector::has_spaces(name) {
            return Err("Usernames can't contain spaces or null characters".into());
        }
        let user = self.user(name).map_or_else(|| self.blank_user(name), |user| User::clone(user));
        self.install(user, rules).map_err(|(rule, error)| match error {
            RuleError::Unmatched => {
                format!("Unmatched parenthesis in acl selector starting at '{}'.", lossy(&rule))
            }
            _ => format!("Error in ACL SETUSER modifier '{}': {error}", lossy(&rule)),
        })
    }

    /// Whether there was such a user. The default user stays.
    pub fn delete_user(&mut self, name: &[u8]) -> bool {
        let id = self.user(name).map(|user| user.id()).filter(|&id| id != DEFAULT_ID);
        id.is_some_and(|id| self.users.remove_mut(name) && self.by_id.remove_mut(&id))
    }

    /// `requirepass`: the default user's only password, or none if it is empty.
    pub fn require_password(&mut self, password: &[u8]) {
        let rule = if password.is_empty() { b"nopass".to_vec() } else { [b">", password].concat() };
        self.set_user(DEFAULT_USER, &[b"resetpass", &rule]).expect("these rules are valid");
    }

    /// A user with no rights, who keeps the identity of any user with that name.
    fn blank_user(&self, name: &[u8]) -> User {
        User::new(self.user(name).map_or(self.next_id, |user| user.id()), name, &self.vocabulary)
    }

    fn install(&mut self, mut user: User, rules: &[&[u8]]) -> Result<(), (Vec<u8>, RuleError)> {
        for rule in user::join_selectors(rules)? {
            user.apply(&rule, &self.vocabulary).map_err(|error| (rule, error))?;
        }
        if user.id() == DEFAULT_ID {
            self.default_is_unrestricted = user.is_unrestricted();
            self.needs_password = !(user.is_enabled() && user.takes_any_password());
        }
        let user = Arc::new(user);
        self.next_id = self.next_id.max(user.id() + 1);
        self.by_id.insert_mut(user.id(), Arc::clone(&user));
        self.users.insert_mut(user.name().to_vec(), user);
        Ok(())
    }
}

#[cfg(test)]
mod tests;

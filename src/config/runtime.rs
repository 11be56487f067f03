//! CONFIG GET and CONFIG SET, as changes to plain data.

use super::{Config, SETTINGS, Setting};
use crate::util::glob;

/// What the state of the server and of the client allows a CONFIG SET to touch.
#[derive(Clone, Copy, Default)]
pub struct Permit {
    /// `enable-protected-configs` allows this client.
    pub protected: bool,
    pub is_loading: bool,
}

/// Why a CONFIG SET changed nothing. It displays as the whole error reply.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("ERR Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("ERR CONFIG SET failed (possibly related to argument '{name}') - {cause}")]
    Refused { name: String, cause: String },
    #[error("LOADING Redis is loading the dataset in memory")]
    Loading,
}

impl SetError {
    pub fn refused(name: impl AsRef<[u8]>, cause: impl Into<String>) -> Self {
        let name = String::from_utf8_lossy(name.as_ref()).into_owned();
        SetError::Refused { name, cause: cause.into() }
    }
}

impl From<SetError> for crate::resp::Error {
    fn from(error: SetError) -> Self {
        error.to_string().into()
    }
}

/// Whether the value of this setting must stay out of logs, SLOWLOG and MONITOR.
pub fn is_secret(name: &[u8]) -> bool {
    Setting::find(name).is_some_and(|setting| setting.traits.secret)
}

impl Config {
    /// The names and values that match any pattern, each name once.
    pub fn get<'a>(&self, patterns: impl IntoIterator<Item = &'a [u8]>) -> Vec<(String, Vec<u8>)> {
        let mut found: Vec<(String, Vec<u8>)> = Vec::new();
        let mut add = |name: &str, setting: &Setting| {
            if !found.iter().any(|(seen, _)| seen.eq_ignore_ascii_case(name)) {
                found.push((name.to_owned(), (setting.show)(self)));
            }
        };
        for pattern in patterns {
            if let Some(setting) = Setting::find(pattern) {
                add(&String::from_utf8_lossy(pattern), setting);
                continue;
            }
            for setting in SETTINGS.iter().filter(|setting| !setting.traits.hidden) {
                let names = setting.names().filter(|&name| Some(name) != setting.traits.valkey);
                names
                    .filter(|name| glob::matches_any_case(pattern, name.as_bytes()))
                    .for_each(|name| add(name, setting));
            }
        }
        found
    }

    /// Sets every name to its value, or none of them.
    pub fn set(&mut self, pairs: &[(&[u8], &[u8])], permit: Permit) -> Result<(), SetError> {
        let mut settings: Vec<&Setting> = Vec::new();
        for (name, _) in pairs {
            let setting = settable(name, permit)?;
            if settings.iter().any(|seen| seen.name == setting.name) {
                return Err(SetError::refused(name, "duplicate parameter"));
            }
            settings.push(setting);
        }
        let mut changed = self.clone();
        for (setting, (name, value)) in settings.into_iter().zip(pairs) {
            let refused = |cause| SetError::refused(name.to_ascii_lowercase(), cause);
            setting.assign(&mut changed, &setting.words(value)).map_err(refused)?;
            changed.tls_changes += u64::from(setting.name.starts_with("tls-"));
            if setting.traits.fixed && (setting.show)(&changed) != (setting.show)(self) {
                return Err(SetError::refused(name, IMMUTABLE));
            }
        }
        *self = changed;
        Ok(())
    }
}

const IMMUTABLE: &str = "can't set immutable config";

fn settable(name: &[u8], permit: Permit) -> Result<&'static Setting, SetError> {
    let unknown = || SetError::Unknown(String::from_utf8_lossy(name).into_owned());
    let setting = Setting::find(name).ok_or_else(unknown)?;
    if setting.traits.immutable {
        Err(SetError::refused(name, IMMUTABLE))
    } else if setting.traits.protected && !permit.protected {
        Err(SetError::refused(name, "can't set protected config"))
    } else if setting.traits.not_while_loading && permit.is_loading {
        Err(SetError::Loading)
    } else {
        Ok(setting)
    }
}

//! The flags that a script or function declares, and the `#!` line that starts a source.

use crate::resp::{Error, Result};
use crate::util::words;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

const NAMES: [(&str, Flags); 5] = [
    ("no-writes", Flags::NO_WRITES),
    ("allow-oom", Flags::ALLOW_OOM),
    ("allow-stale", Flags::ALLOW_STALE),
    ("no-cluster", Flags::NO_CLUSTER),
    ("allow-cross-slot-keys", Flags::ALLOW_CROSS_SLOT_KEYS),
];

impl Flags {
    pub fn named(name: &[u8]) -> Option<Flags> {
        NAMES.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, flag)| flag)
    }

    pub fn names(self) -> Vec<&'static str> {
        NAMES.iter().filter(|(_, flag)| self.contains(*flag)).map(|&(name, _)| name).collect()
    }
}

/// The source without its `#!` line. The line break stays, so that line numbers hold.
pub fn code_of(source: &[u8]) -> &[u8] {
    &source[shebang(source).map_or(0, <[u8]>::len)..]
}

fn shebang(source: &[u8]) -> Option<&[u8]> {
    source.starts_with(b"#!").then(|| Some(&source[..memchr::memchr(b'\n', source)?]))?
}

/// An EVAL script's flags; `None` if it has no `#!` line, and so follows the older rules.
pub fn script_flags(source: &[u8]) -> Result<Option<Flags>> {
    if !source.starts_with(b"#!") {
        return Ok(None);
    }
    let line = shebang(source).ok_or(Error::new("ERR Invalid script shebang"))?;
    let words = words::split(line).ok_or(Error::new("ERR Invalid engine in script shebang"))?;
    if words[0] != b"#!lua" {
        return Err(Error::join(&[b"ERR Unexpected engine in script shebang: ", &words[0]]));
    }
    let mut flags = Flags::empty();
    for option in &words[1..] {
        let unknown = || Error::join(&[b"ERR Unknown lua shebang option: ", option]);
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unexpected = || Error::join(&[b"ERR Unexpected flag in script shebang: ", name]);
            flags |= Flags::named(name).ok_or_else(unexpected)?;
        }
    }
    Ok(Some(flags))
}

pub const BAD_NAME: &str = "Library names can only contain letters, numbers, or underscores(_) \
                            and must be at least one character long";

/// The name of a library or function, if it is fit for one.
pub fn valid_name(name: &[u8]) -> Option<String> {
    let is_valid = name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_valid && !name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}

/// The name in a library's `#!` line.
pub fn library_name(source: &[u8]) -> Result<String> {
    if !source.starts_with(b"#!") {
        return Err(Error::new("ERR Missing library metadata"));
    }
    let words = shebang(source).and_then(words::split);
    let words = words.ok_or(Error::new("ERR Invalid library metadata"))?;
    let mut name = None;
    for word in &words[1..] {
        let Some((_, value)) =
            word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
        else {
            return Err(Error::join(&[b"ERR Invalid metadata value given: ", word]));
        };
        if name.replace(value).is_some() {
            return Err(Error::new(
                "ERR Invalid metadata value, name argument was given multiple times",
            ));
        }
    }
    let name = name.ok_or(Error::new("ERR Library name was not given"))?;
    let name = valid_name(name).ok_or_else(|| format!("ERR {BAD_NAME}"))?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok(name),
        engine => Err(Error::join(&[b"ERR Engine '", engine, b"' not found"])),
    }
}

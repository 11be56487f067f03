//! redis-server's command line: `[file] [--directive value ...] [-]`.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::{Config, ConfigError};
use crate::util::words;

/// Loads the file, then standard input if `-` comes first or last, then the flags.
///
/// `args` does not hold the program's name. The working directory is left as it is.
pub fn from_args(
    args: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<Config, ConfigError> {
    let mut args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let mut config = Config::default();
    if args.first().is_some_and(|first| first == "--sentinel") {
        config.sentinel_mode = true;
        args.remove(0);
    }
    if args.first().is_some_and(|first| !first.as_bytes().starts_with(b"-")) {
        let path = config.dir.join(args.remove(0));
        config.load_file(&path, 0)?;
        config.file = Some(path);
    }
    let ends = [0, args.len().saturating_sub(1)];
    if let Some(dash) = ends.into_iter().find(|&at| args.get(at).is_some_and(|arg| arg == "-")) {
        args.remove(dash);
        let mut text = Vec::new();
        let read = std::io::stdin().read_to_end(&mut text);
        read.map_err(|error| ConfigError(format!("can't read standard input: {error}")))?;
        config.load_text("standard input", &text, 0)?;
    }
    config.load_text("the command line", &flags_as_lines(args), 0)?;
    config.settle()?;
    Ok(config)
}

/// One line for each flag. The word after a flag is its value even if it starts with `--`.
fn flags_as_lines(args: Vec<OsString>) -> Vec<u8> {
    let mut lines: Vec<Vec<u8>> = Vec::new();
    let mut awaits_value = false;
    for arg in args.into_iter().map(OsString::into_vec) {
        if let Some(flag) = arg.strip_prefix(b"--").filter(|_| !awaits_value) {
            let may_be_bare = [&b"save"[..], b"sentinel"].contains(&&flag.to_ascii_lowercase()[..]);
            awaits_value = !may_be_bare && words::split(flag).is_some_and(|words| words.len() == 1);
            lines.push(flag.to_vec());
            continue;
        }
        awaits_value = false;
        let word = words::quote(&arg);
        match lines.last_mut() {
            Some(line) => line.extend(format!(" {word}").bytes()),
            None => lines.push(word.into()),
        }
    }
    lines.join(&b'\n')
}

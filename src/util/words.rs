//! Redis's quoting of words, shared by inline commands, config files and ACL files.

use std::fmt::Write;

/// What some editors put at the start of a UTF-8 file.
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The lines of a file that are neither blank nor comments, trimmed, each with its number.
pub fn lines(text: &[u8]) -> Result<impl Iterator<Item = (usize, &[u8])>, &'static str> {
    if text.contains(&0) {
        return Err("the file holds NUL bytes: save it as UTF-8");
    }
    let ending = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).split(move |&b| b == ending);
    Ok((1..)
        .zip(lines.map(<[u8]>::trim_ascii))
        .filter(|(_, line)| !matches!(line, [] | [b'#', ..])))
}

/// Splits a line into words. `None` means that its quotes are unbalanced.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        while line.first().is_some_and(|&byte| is_space(byte)) {
            line = &line[1..];
        }
        if matches!(line, [] | [0, ..]) {
            return Some(words);
        }
        words.push(take_word(&mut line)?);
    }
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn take_word(line: &mut &[u8]) -> Option<Vec<u8>> {
    let mut word = Vec::new();
    let mut quote = None;
    loop {
        let (byte, width) = match (quote, *line) {
            (None, [] | [b' ' | b'\n' | b'\r' | b'\t' | 0, ..]) => return Some(word),
            (Some(_), [] | [0, ..]) => return None,
            (None, [opening @ (b'"' | b'\''), ..]) => {
                quote = Some(*opening);
                *line = &line[1..];
                continue;
            }
            (Some(b'"'), [b'\\', escaped @ ..]) if !escaped.is_empty() => unescape(escaped),
            (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
            (Some(quote), [closing, rest @ ..]) if quote == *closing => {
                *line = rest;
                return rest
                    .first()
                    .is_none_or(|&next| is_space(next) || next == 0)
                    .then_some(word);
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        *line = &line[width..];
    }
}

/// The byte that an escape stands for, and its width with the backslash.
fn unescape(escaped: &[u8]) -> (u8, usize) {
    let mut byte = [0];
    match escaped {
        [b'x', high, low, ..] if hex::decode_to_slice([*high, *low], &mut byte).is_ok() => {
            (byte[0], 4)
        }
        [b'n', ..] => (b'\n', 2),
        [b'r', ..] => (b'\r', 2),
        [b't', ..] => (b'\t', 2),
        [b'b', ..] => (8, 2),
        [b'a', ..] => (7, 2),
        _ => (escaped[0], 2),
    }
}

/// Quotes any bytes as one printable word that [`split`] reads back.
pub fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in bytes {
        match byte {
            b'\\' | b'"' => quoted.extend(['\\', byte as char]),
            b'\n' => quoted.push_str("\\n"),
            b'\r' => quoted.push_str("\\r"),
            b'\t' => quoted.push_str("\\t"),
            7 => quoted.push_str("\\a"),
            8 => quoted.push_str("\\b"),
            b' '..=b'~' => quoted.push(byte as char),
            _ => write!(quoted, "\\x{byte:02x}").expect("a String takes any write"),
        }
    }
    quoted + "\""
}

/// A word as a config file spells it: quoted only if it must be.
pub fn spell(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
    match !word.is_empty() && word.iter().all(is_plain) {
        true => String::from_utf8_lossy(word).into_owned(),
        false => quote(word),
    }
}

/// The words as one line of a config file.
pub fn spell_line(words: &[Vec<u8>]) -> String {
    words.iter().map(|word| spell(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::{quote, split};

    #[test]
    fn splits_quoted_words() {
        let words = split(br#" set 'it\'s' "a\x41\n"  "" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"it's", b"aA\n", b""]);
        assert_eq!(split(br#"get "a"b"#), None);
        assert_eq!(split(b"get 'a"), None);
    }

    #[test]
    fn every_byte_survives_quoting() {
        let bytes: Vec<u8> = (0..=255).collect();
        assert_eq!(split(quote(&bytes).as_bytes()).unwrap(), [bytes]);
    }
}

//! Parsing requests, in place: arguments are slices of the input, and an announced length
//! allocates nothing.

use super::{Error, Result};
use crate::util::number::parse_i64;
use crate::util::words;

const MAX_LINE_BYTES: usize = 64 * 1024;
const MAX_ARGS_BEFORE_AUTH: i64 = 10;
const MAX_BULK_BYTES_BEFORE_AUTH: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bulk_bytes: usize,
    pub authenticated: bool,
}

impl Limits {
    /// For input that this server or its master wrote.
    pub const NONE: Limits = Limits { max_bulk_bytes: i64::MAX as usize, authenticated: true };
}

#[derive(Debug, PartialEq)]
pub enum Parsed {
    /// This many bytes held a request, whose arguments were appended. It may have none.
    Complete(usize),
    /// This many bytes held an inline request of these words.
    Inline(usize, Vec<Vec<u8>>),
    Incomplete(Progress),
}

/// How far an incomplete request is known to be sound, so that a huge one is scanned only once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// The request is at least this long.
    pub needed_bytes: usize,
    scanned_bytes: usize,
    args_left: usize,
}

/// Parses the request at the start of `input`. Unless it is complete, `args` is left as it was.
#[inline(always)]
pub fn parse<'a>(input: &'a [u8], args: &mut Vec<&'a [u8]>, limits: Limits) -> Result<Parsed> {
    let first = args.len();
    let parsed = scan(input, limits, |arg| args.push(arg));
    if !matches!(parsed, Ok(Parsed::Complete(_))) {
        args.truncate(first);
    }
    parsed
}

#[inline(always)]
fn scan<'a>(input: &'a [u8], limits: Limits, found: impl FnMut(&'a [u8])) -> Result<Parsed> {
    if input.first() != Some(&b'*') {
        return parse_inline(input);
    }
    let (count, at) = match short_length(input) {
        Some((count, rest)) => (count as i64, input.len() - rest.len()),
        None => match line(input, "too big mbulk count string")? {
            Some(line) => (parse_i64(&line[1..]).unwrap_or(i64::MAX), line.len() + 2),
            None => return Ok(needs_more(input)),
        },
    };
    if count > i64::from(i32::MAX) {
        return Err(protocol_error(b"invalid multibulk length"));
    }
    if count > MAX_ARGS_BEFORE_AUTH && !limits.authenticated {
        return Err(protocol_error(b"unauthenticated multibulk length"));
    }
    bulks(input, at, count.max(0) as usize, limits, found)
}

impl Progress {
    /// That of the request at the start of `input`.
    pub fn of(input: &[u8], limits: Limits) -> Progress {
        match scan(input, limits, |_| ()) {
            Ok(Parsed::Incomplete(progress)) => progress,
            _ => Progress::default(),
        }
    }

    /// Whether the argument that is coming is longer than all before it.
    #[inline]
    pub fn is_mostly_one_argument(&self) -> bool {
        self.args_left > 0 && self.scanned_bytes < self.needed_bytes / 2
    }

    /// How much of `input` lies before the bytes of the argument that is still coming.
    #[inline]
    pub fn parsed_bytes(&self, input: &[u8]) -> usize {
        let rest = input.get(self.scanned_bytes..).filter(|_| self.args_left > 0);
        let header = rest.and_then(|rest| memchr::memchr(b'\n', rest));
        header.map_or(0, |end| self.scanned_bytes + end + 1)
    }

    /// Goes on over `input`, the same request with more bytes. True once [`parse`] is worth calling.
    #[inline]
    pub fn resume(&mut self, input: &[u8], limits: Limits) -> bool {
        if input.len() < self.needed_bytes {
            return false;
        }
        if self.args_left > 0
            && let Ok(Parsed::Incomplete(progress)) =
                bulks(input, self.scanned_bytes, self.args_left, limits, |_| ())
        {
            *self = progress;
            return false;
        }
        *self = Progress::default();
        true
    }
}

#[inline(always)]
fn bulks<'a>(
    input: &'a [u8],
    at: usize,
    count: usize,
    limits: Limits,
    mut found: impl FnMut(&'a [u8]),
) -> Result<Parsed> {
    let (mut rest, mut args_left) = (&input[at..], count);
    while args_left > 0 {
        let incomplete = |needed_bytes| {
            let scanned_bytes = input.len() - rest.len();
            Ok(Parsed::Incomplete(Progress { needed_bytes, scanned_bytes, args_left }))
        };
        // Every limit is above the longest short length.
        let (len, body) = match short_length(rest) {
            Some(short) if rest[0] == b'$' => short,
            _ => match long_bulk_length(rest, limits)? {
                Some((len, width)) => (len, &rest[width..]),
                None => return incomplete(input.len() + 1),
            },
        };
        let Some((arg, [_, _, after @ ..])) = body.split_at_checked(len) else {
            return incomplete((input.len() - body.len() + 2).saturating_add(len));
        };
        found(arg);
        (rest, args_left) = (after, args_left - 1);
    }
    Ok(Parsed::Complete(input.len() - rest.len()))
}

/// The value of a header with up to three digits, which nearly all have, and what follows it.
#[inline(always)]
fn short_length(input: &[u8]) -> Option<(usize, &[u8])> {
    let digit = |byte: u8| usize::from(byte - b'0');
    let (&[_, first, second, third, fourth, _], _) = input.split_first_chunk()?;
    match (first, second, third, fourth) {
        (b'0'..=b'9', b'\r', ..) => Some((digit(first), &input[4..])),
        (b'1'..=b'9', b'0'..=b'9', b'\r', _) => {
            Some((digit(first) * 10 + digit(second), &input[5..]))
        }
        (b'1'..=b'9', b'0'..=b'9', b'0'..=b'9', b'\r') => {
            Some((digit(first) * 100 + digit(second) * 10 + digit(third), &input[6..]))
        }
        _ => None,
    }
}

#[inline(never)]
fn long_bulk_length(input: &[u8], limits: Limits) -> Result<Option<(usize, usize)>> {
    let Some(line) = line(input, "too big bulk count string")? else { return Ok(None) };
    if input[0] != b'$' {
        return Err(protocol_error(&[b"expected '$', got '", &input[..1], b"'"].concat()));
    }
    match parse_i64(&line[1..]).and_then(|len| usize::try_from(len).ok()) {
        Some(len) if len <= limits.max_bulk_bytes => {
            if len > MAX_BULK_BYTES_BEFORE_AUTH && !limits.authenticated {
                return Err(protocol_error(b"unauthenticated bulk length"));
            }
            Ok(Some((len, line.len() + 2)))
        }
        _ => Err(protocol_error(b"invalid bulk length")),
    }
}

/// The header line at the start of `input`, once its terminator has come.
fn line<'a>(input: &'a [u8], too_long: &str) -> Result<Option<&'a [u8]>> {
    match memchr::memchr(b'\r', input) {
        Some(end) => Ok((end + 1 < input.len()).then(|| &input[..end])),
        None if input.len() > MAX_LINE_BYTES => Err(protocol_error(too_long.as_bytes())),
        None => Ok(None),
    }
}

fn parse_inline(input: &[u8]) -> Result<Parsed> {
    match memchr::memchr(b'\n', input) {
        Some(end) => {
            let line = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
            let words = words::split(line)
                .ok_or_else(|| protocol_error(b"unbalanced quotes in request"))?;
            Ok(Parsed::Inline(end + 1, words))
        }
        None if input.len() > MAX_LINE_BYTES => Err(protocol_error(b"too big inline request")),
        None => Ok(needs_more(input)),
    }
}

fn needs_more(input: &[u8]) -> Parsed {
    Parsed::Incomplete(Progress { needed_bytes: input.len() + 1, ..Progress::default() })
}

fn protocol_error(cause: &[u8]) -> Error {
    Error::join(&[b"ERR Protocol error: ", cause])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::encode_command;

    #[test]
    fn a_request_cut_anywhere_resumes_to_the_same_arguments() {
        let sent = [vec![b'a'; 3], vec![], vec![b'\r'; 57], vec![b'c'; 300]];
        let mut wire = Vec::new();
        encode_command(&mut wire, &sent);
        let mut progress = Progress::default();
        for cut in 0..wire.len() {
            if progress.resume(&wire[..cut], Limits::NONE) {
                let Ok(Parsed::Incomplete(next)) = parse(&wire[..cut], &mut vec![], Limits::NONE)
                else {
                    panic!("complete at {cut}")
                };
                progress = next;
            }
        }
        assert!(progress.resume(&wire, Limits::NONE));
        let mut args = Vec::new();
        assert_eq!(parse(&wire, &mut args, Limits::NONE), Ok(Parsed::Complete(wire.len())));
        assert_eq!(args, sent);
    }

    #[test]
    fn random_input_is_parsed_within_its_bounds_or_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces =
            ["*", "$", "\r\n", "\r", "1", "2", "0", "-", "9223372036854775807", "\"", "a "];
        for _ in 0..50_000 {
            let input: String =
                (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            match parse(input.as_bytes(), &mut vec![], Limits::NONE) {
                Ok(Parsed::Complete(len) | Parsed::Inline(len, _)) => assert!(len <= input.len()),
                Ok(Parsed::Incomplete(progress)) => assert!(progress.needed_bytes > input.len()),
                Err(error) => assert!(error.text().starts_with(b"ERR Protocol error: ")),
            }
        }
    }
}

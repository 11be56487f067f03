//! A RESP2 or RESP3 reply, and the one-line notation in which tests state what they expect.
//!
//! | Reply | Notation |
//! |---|---|
//! | status, error, integer | `+OK`, `-ERR syntax error`, `:7` |
//! | bulk string | `word`, `-1.5`, `'two words'`, `''`, `'\x00'` |
//! | null bulk or RESP3 null; null array | `nil`; `*nil` |
//! | array, set, push, map | `[a, :1]`, `~[a, b]`, `>[message, c, hi]`, `{a: :1, b: :2}` |
//! | double, boolean, big number, verbatim | `,1.5`, `#t`, `(123`, `='txt:hi'` |

use std::fmt::{self, Display};
use std::io::{self, BufRead};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    NullBulk,
    NullArray,
    Null,
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Double(String),
    Boolean(bool),
    BigNumber(String),
    Verbatim(Vec<u8>),
}

impl Value {
    /// Reads one reply. Attributes are read and dropped.
    pub fn read(input: &mut impl BufRead) -> io::Result<Value> {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::other(format!("malformed reply {}", line.escape_ascii()));
        let [kind, rest @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
        let text = String::from_utf8_lossy(rest).into_owned();
        let length = || text.parse::<usize>().map_err(|_| malformed());
        Ok(match (kind, rest) {
            (b'+', _) => Value::Status(text),
            (b'-', _) => Value::Error(text),
            (b':', _) => Value::Integer(text.parse().map_err(|_| malformed())?),
            (b',', _) => Value::Double(text),
            (b'(', _) => Value::BigNumber(text),
            (b'#', b"t" | b"f") => Value::Boolean(rest == b"t"),
            (b'_', b"") => Value::Null,
            (b'$', b"-1") => Value::NullBulk,
            (b'*', b"-1") => Value::NullArray,
            (b'$', _) => Value::Bulk(read_bytes(input, length()?)?),
            (b'=', _) => Value::Verbatim(read_bytes(input, length()?)?),
            (b'*', _) => Value::Array(read_items(input, length()?)?),
            (b'~', _) => Value::Set(read_items(input, length()?)?),
            (b'>', _) => Value::Push(read_items(input, length()?)?),
            (b'%', _) => Value::Map(Value::Array(read_items(input, 2 * length()?)?).pairs()),
            (b'|', _) => read_items(input, 2 * length()?).and_then(|_| Value::read(input))?,
            _ => return Err(malformed()),
        })
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Value::NullBulk | Value::NullArray | Value::Null)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Value::Error(_))
    }

    /// Returns an integer reply, or parses a string reply as one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Value::Integer(number) => *number,
            _ => self.text().parse().unwrap_or_else(|_| panic!("not an integer: {self}")),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Value::Bulk(bytes) => bytes,
            Value::Verbatim(bytes) => &bytes["txt:".len()..],
            Value::Status(text) | Value::Double(text) | Value::BigNumber(text) => text.as_bytes(),
            _ => panic!("not a string: {self}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) | Value::Set(items) | Value::Push(items) => items,
            _ => panic!("not an array: {self}"),
        }
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Value::text).collect()
    }

    /// Returns the pairs of a map, or of the flat array that represents one in RESP2.
    #[track_caller]
    pub fn pairs(&self) -> Vec<(Value, Value)> {
        match self {
            Value::Map(pairs) => pairs.clone(),
            _ => self.items().chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
        }
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> Value {
        let found = self.pairs().into_iter().find(|(key, _)| key.bytes() == name.as_bytes());
        found.unwrap_or_else(|| panic!("no field {name} in {self}")).1
    }

    /// Sorts the top level of a reply whose order is unspecified.
    pub fn sorted(mut self) -> Value {
        match &mut self {
            Value::Array(items) | Value::Set(items) => items.sort(),
            Value::Map(pairs) => pairs.sort(),
            _ => {}
        }
        self
    }

    /// Returns whether this matches `expected`, in which `...` matches any text.
    pub fn matches(&self, expected: &str) -> bool {
        let shown = self.to_string();
        let Some((head, rest)) = expected.split_once("...") else { return shown == expected };
        let (middle, tail) = rest.rsplit_once("...").unwrap_or(("", rest));
        let inner = shown.strip_prefix(head).and_then(|shown| shown.strip_suffix(tail));
        let after = |shown, part| str::split_once(shown, part).map(|(_, after)| after);
        inner.and_then(|inner| middle.split("...").try_fold(inner, after)).is_some()
    }
}

fn read_bytes(input: &mut impl BufRead, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length + 2];
    input.read_exact(&mut bytes)?;
    if bytes.split_off(length) != b"\r\n" {
        return Err(io::Error::other("a bulk string does not end where its length says"));
    }
    Ok(bytes)
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}

impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list =
            |items: &[Value]| items.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Value::Status(text) => write!(out, "+{text}"),
            Value::Error(text) => write!(out, "-{}", text.replace('\0', "\\x00")),
            Value::Integer(number) => write!(out, ":{number}"),
            Value::Bulk(bytes) if is_plain(bytes) => write!(out, "{}", bytes.escape_ascii()),
            Value::Bulk(bytes) => write!(out, "'{}'", bytes.escape_ascii()),
            Value::NullBulk | Value::Null => write!(out, "nil"),
            Value::NullArray => write!(out, "*nil"),
            Value::Array(items) => write!(out, "[{}]", list(items)),
            Value::Set(items) => write!(out, "~[{}]", list(items)),
            Value::Push(items) => write!(out, ">[{}]", list(items)),
            Value::Map(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(k, v)| format!("{k}: {v}")).collect();
                write!(out, "{{{}}}", pairs.join(", "))
            }
            Value::Double(text) => write!(out, ",{text}"),
            Value::Boolean(truth) => write!(out, "#{}", if *truth { 't' } else { 'f' }),
            Value::BigNumber(text) => write!(out, "({text}"),
            Value::Verbatim(bytes) => write!(out, "='{}'", bytes.escape_ascii()),
        }
    }
}

/// Returns whether `bytes` can be shown without quotes and not be mistaken for another kind of
/// reply.
fn is_plain(bytes: &[u8]) -> bool {
    let ordinary = |byte: &u8| byte.is_ascii_graphic() && !b"'\"\\,[]".contains(byte);
    !matches!(bytes, [] | b"nil" | b"*nil" | [b'+' | b':' | b'#' | b'(', ..])
        && bytes.iter().all(ordinary)
}

#[test]
fn replies_read_back_in_the_notation() {
    let wire = b"*5\r\n+OK\r\n$3\r\na b\r\n$-1\r\n%1\r\n$1\r\nk\r\n,1.5\r\n:7\r\n";
    let value = Value::read(&mut &wire[..]).unwrap();
    assert!(value.matches("[+OK, 'a b', nil, {k: ,1.5}, :7]"));
    assert!(value.matches("[+OK, ...nil...:7]"));
    assert!(!value.matches("[+OK, ...nil...nil...]"));
    assert!(!value.matches("[+OK"));
}

//! `cjson.decode`. Like the original it passes any bytes through strings and, by default, takes
//! whatever C's `strtod` takes for a number.

use super::json::{ARRAY_MARK, Setting, Settings};
use crate::scripting::lua::{Lua, MAX_NESTING, Outcome, Raised, before_nul};
use crate::util::number::parse_i64;

pub fn decode(lua: Lua) -> Outcome<i32> {
    lua.require(lua.top() == 1, 1, "expected 1 argument")?;
    let pin = lua.pin_strings();
    let text = pin.check_bytes(1)?;
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(lua.error("JSON parser does not support UTF-16 or UTF-32"));
    }
    let settings = Settings::current(lua);
    let mut decoder = Decoder { lua, settings, text: before_nul(text), at: 0, token_start: 0 };
    let first = decoder.token();
    decoder.value(first, 0)?;
    decoder.expect(Token::End, "the end").map(|()| 1)
}

/// Reading a scalar pushes its value.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Mark(u8),
    String,
    Number,
    Boolean,
    Null,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number => "T_NUMBER",
            Token::Boolean => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        }
    }
}

struct Decoder<'a> {
    lua: Lua<'a>,
    settings: Settings,
    text: &'a [u8],
    at: usize,
    /// Or, within a bad string, where it goes wrong.
    token_start: usize,
}

/// The grammar.
impl Decoder<'_> {
    fn unexpected(&self, found: Token, expected: &str) -> Raised {
        let (found, position) = (found.name(), self.token_start + 1);
        self.lua.error(format!("Expected {expected} but found {found} at character {position}"))
    }

    fn expect(&mut self, requested: Token, description: &str) -> Outcome {
        let found = self.token();
        if found == requested { Ok(()) } else { Err(self.unexpected(found, description)) }
    }

    fn value(&mut self, first: Token, depth: usize) -> Outcome {
        match first {
            Token::String | Token::Number | Token::Boolean | Token::Null => {}
            Token::Mark(open @ (b'{' | b'[')) => self.table(open == b'{', depth + 1)?,
            _ => return Err(self.unexpected(first, "value")),
        }
        self.lua.check_memory(0)
    }

    fn table(&mut self, is_object: bool, depth: usize) -> Outcome {
        let lua = self.lua;
        if depth > MAX_NESTING.min(self.settings[Setting::DecodeDepth] as usize) || !lua.reserve(8)
        {
            let at = self.at;
            return Err(lua.error(format!(
                "Found too many nested data structures ({depth}) at character {at}"
            )));
        }
        lua.push_table(0, 0);
        if !is_object && self.settings[Setting::MarkArrays] == 1 {
            lua.push_table(0, 1);
            lua.push_bool(true);
            lua.set_field(ARRAY_MARK);
            lua.set_metatable(-2);
        }
        let close = Token::Mark(if is_object { b'}' } else { b']' });
        let mut token = self.token();
        if token == close {
            return Ok(());
        }
        for n in 1.. {
            if is_object {
                self.member(token, depth)?;
            } else {
                self.value(token, depth)?;
                lua.set_item(-2, n);
            }
            token = match self.token() {
                Token::Mark(b',') => self.token(),
                found if found == close => break,
                found if is_object => return Err(self.unexpected(found, "comma or object end")),
                found => return Err(self.unexpected(found, "comma or array end")),
            };
        }
        Ok(())
    }

    fn member(&mut self, key: Token, depth: usize) -> Outcome {
        if key != Token::String {
            return Err(self.unexpected(key, "object key string"));
        }
        self.expect(Token::Mark(b':'), "colon")?;
        let first = self.token();
        self.value(first, depth)?;
        self.lua.set(-3);
        Ok(())
    }
}

/// The tokens.
impl<'a> Decoder<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn skip(&mut self, word: &[u8]) -> bool {
        let is_there = self.rest().starts_with(word);
        self.at += if is_there { word.len() } else { 0 };
        is_there
    }

    fn token(&mut self) -> Token {
        self.at += self
            .rest()
            .iter()
            .take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'))
            .count();
        self.token_start = self.at;
        match self.rest().first() {
            None => Token::End,
            Some(&mark @ (b'{' | b'}' | b'[' | b']' | b':' | b',')) => {
                self.at += 1;
                Token::Mark(mark)
            }
            Some(b'"') => self.string().unwrap_or_else(|problem| {
                self.token_start = self.at;
                Token::Invalid(problem)
            }),
            Some(&first) if self.skip(b"true") || self.skip(b"false") => {
                self.lua.push_bool(first == b't');
                Token::Boolean
            }
            Some(_) if self.skip(b"null") => {
                self.lua.push_json_null();
                Token::Null
            }
            Some(&first) => self.number(first),
        }
    }

    fn number(&mut self, first: u8) -> Token {
        let is_lenient = self.settings[Setting::DecodeInvalidNumbers] == 1;
        let unsigned = &self.rest()[usize::from(matches!(first, b'-' | b'+'))..];
        let is_json = first != b'+'
            && matches!(unsigned, [b'0'..=b'9' | b'.', ..])
            && !matches!(unsigned, [b'0', b'0'..=b'9' | b'x' | b'X', ..]);
        match read_magnitude(unsigned).filter(|_| first != b'.' && (is_json || is_lenient)) {
            Some((magnitude, len)) => {
                self.at = self.text.len() - unsigned.len() + len;
                self.lua.push_number(if first == b'-' { -magnitude } else { magnitude });
                Token::Number
            }
            None if matches!(first, b'-' | b'0'..=b'9') || (first == b'+' && is_lenient) => {
                Token::Invalid("invalid number")
            }
            None => Token::Invalid("invalid token"),
        }
    }

    fn string(&mut self) -> Result<Token, &'static str> {
        let mut unescaped = Vec::new();
        self.at += 1;
        loop {
            let rest = self.rest();
            let plain = &rest[..memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len())];
            self.at += plain.len();
            let is_last = self.skip(b"\"");
            if is_last && unescaped.is_empty() {
                self.lua.push_bytes(plain);
                return Ok(Token::String);
            }
            unescaped.extend_from_slice(plain);
            if is_last {
                self.lua.push_bytes(unescaped);
                return Ok(Token::String);
            }
            let (character, len) = read_escape(self.rest())?;
            unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        }
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn read_escape(text: &[u8]) -> Result<(char, usize), &'static str> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)? as u16))
    };
    match text {
        [] => Err("unexpected end of string"),
        [_, b'u', ..] => char::decode_utf16([0, 6].into_iter().map_while(unit))
            .next()
            .and_then(Result::ok)
            .map(|character| (character, 6 * character.len_utf16()))
            .ok_or("invalid unicode escape code"),
        _ => (b"\"\\/btnfr".iter().position(|letter| Some(letter) == text.get(1)))
            .map(|which| (char::from(b"\"\\/\x08\t\n\x0c\r"[which]), 2))
            .ok_or("invalid escape code"),
    }
}

/// The unsigned number at the start of `text`, and its length.
fn read_magnitude(text: &[u8]) -> Option<(f64, usize)> {
    let digits_end =
        |from: usize| from + text[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    if let [b'0', b'x' | b'X', digits @ ..] = text {
        let digits = digits.iter().map_while(|&digit| char::from(digit).to_digit(16));
        let (value, len) =
            digits.fold((0.0, 2), |(sum, len), digit| (sum * 16.0 + f64::from(digit), len + 1));
        return Some(if len == 2 { (0.0, 1) } else { (value, len) });
    }
    let mut len = digits_end(0);
    if text.get(len) == Some(&b'.') {
        len = digits_end(len + 1);
    }
    if len == 0 {
        let starts = |word: &&str| {
            text.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word.as_bytes()))
        };
        len = ["infinity", "inf", "nan"].into_iter().find(starts)?.len();
    } else if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] | [b'e' | b'E', b'0'..=b'9', ..] =
        text[len..]
    {
        len = digits_end(len + 2);
    }
    let whole = parse_i64(&text[..len]).map(|integer| integer as f64);
    Some((whole.or_else(|| str::from_utf8(&text[..len]).ok()?.parse().ok())?, len))
}

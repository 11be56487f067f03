//! Decodes values from every layout that Redis and Valkey have written.
//!
//! Each value is rebuilt element by element through its type's own writer, so no input can produce
//! a state that commands could not.

use super::compact::{self, Container};
use super::format::{Version, tag};
use super::input::Input;
use super::{module, stream};
use crate::config::Config;
use crate::formats::error::{Error, Result, ensure};
use crate::types::hash::{self, Hash, Record};
use crate::types::list::{self, End, List};
use crate::types::set::{self, Set};
use crate::types::sorted_set::{self, SortedSet};
use crate::types::table::MAX_DEADLINE_MS;
use crate::types::{Body, Describe, Element, Kind, MAX_PACKED_BYTES, Object, Value};
use crate::util::number::{parse_f64, parse_i64};

const REPEATED: &str = "an element is there twice";
/// The container types of a quicklist node.
const ONE_ELEMENT: u64 = 1;
const LISTPACK: u64 = 2;

/// The settings that decide which form a loaded value takes.
#[derive(Clone, Copy)]
pub struct Limits {
    list: list::Limits,
    set: set::Limits,
    sorted_set: sorted_set::Limits,
    hash: hash::Limits,
}

impl From<&Config> for Limits {
    fn from(config: &Config) -> Self {
        Limits {
            list: list::Limits { max_listpack_size: config.list_max_listpack_size.into() },
            set: set::Limits {
                max_ints: config.set_max_intset_entries,
                max_entries: config.set_max_listpack_entries,
                max_value_bytes: config.set_max_listpack_value,
            },
            sorted_set: sorted_set::Limits {
                max_entries: config.zset_max_listpack_entries,
                max_member_bytes: config.zset_max_listpack_value,
            },
            hash: hash::Limits {
                max_entries: config.hash_max_listpack_entries,
                max_value_bytes: config.hash_max_listpack_value,
            },
        }
    }
}

/// Returns the length of the value at the start of `bytes`, if it is complete and has a common
/// layout.
#[inline]
pub fn encoded_len(tag: u8, bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    // The item count, and each item's number of lengths, strings and raw bytes.
    let (count, lengths, strings, raw_bytes) = match tag {
        tag::STRING | tag::SET_INTSET => (1, 0, 1, 0),
        tag::HASH_ZIPLIST | tag::ZSET_ZIPLIST => (1, 0, 1, 0),
        tag::HASH_LISTPACK | tag::ZSET_LISTPACK | tag::SET_LISTPACK => (1, 0, 1, 0),
        tag::LIST | tag::SET | tag::LIST_OF_ZIPLISTS => (rest.length().ok()?, 0, 1, 0),
        tag::LIST_OF_LISTPACKS => (rest.length().ok()?, 1, 1, 0),
        tag::HASH => (rest.length().ok()?, 0, 2, 0),
        tag::ZSET => (rest.length().ok()?, 0, 1, 8),
        _ => return None,
    };
    for _ in 0..count {
        (0..lengths).try_for_each(|_| rest.length().map(drop)).ok()?;
        (0..strings).try_for_each(|_| rest.skip_string()).ok()?;
        rest = rest.get(raw_bytes..)?;
    }
    Some(bytes.len() - rest.len())
}

fn container_of(tag: u8) -> Container {
    match tag {
        tag::HASH_ZIPMAP => Container::Zipmap,
        tag::SET_INTSET => Container::Intset,
        tag::LIST_ZIPLIST | tag::LIST_OF_ZIPLISTS | tag::ZSET_ZIPLIST | tag::HASH_ZIPLIST => {
            Container::Ziplist
        }
        _ => Container::Listpack,
    }
}

/// Returns the layout's name in Redis's log messages.
fn layout_name(tag: u8) -> &'static str {
    match tag {
        tag::HASH_ZIPMAP => "Zipmap",
        tag::SET_INTSET => "Intset",
        tag::LIST_ZIPLIST | tag::LIST_OF_ZIPLISTS => "Ziplist",
        tag::ZSET_ZIPLIST => "Zset ziplist",
        tag::HASH_ZIPLIST => "Hash ziplist",
        tag::STREAM_1 | tag::STREAM_2 | tag::STREAM_3 | tag::STREAM_4 | tag::STREAM_5 => {
            "Stream listpack"
        }
        _ => "Value",
    }
}

pub struct Decoder {
    pub(super) version: Version,
    limits: Limits,
    name: Vec<u8>,
    scratch: Vec<u8>,
}

impl Decoder {
    pub fn new(version: Version, limits: Limits) -> Self {
        Decoder { version, limits, name: Vec::new(), scratch: Vec::new() }
    }

    /// Returns the bytes of a string value without building a [`Value`], or `None` for any other
    /// type.
    #[inline]
    pub fn string<'a>(&'a mut self, tag: u8, bytes: &'a mut &[u8]) -> Option<Result<&'a [u8]>> {
        (tag == tag::STRING).then(|| bytes.string(&mut self.scratch))
    }

    /// Decodes a value. Returns `None` for an empty collection.
    pub fn value(&mut self, tag: u8, input: &mut impl Input) -> Result<Option<Value>> {
        self.build(tag, input).map_err(|error| match error {
            Error::Malformed(_) | Error::Truncated => {
                Error::InValue { layout: layout_name(tag), cause: Box::new(error) }
            }
            other => other,
        })
    }

    fn build(&mut self, tag: u8, input: &mut impl Input) -> Result<Option<Value>> {
        let object = |kind, object| Some(Value { kind, body: Body::Object(Box::new(object)) });
        match tag {
            // Above Redis 7.2's tags, Valkey's have different meanings.
            tag::HASH_LISTPACK_EXPIRY_PRERELEASE.. if self.version == Version::VALKEY_9 => {
                Err(missing_error(&format!("number {tag} of Valkey")))
            }
            tag::STRING => {
                let mut text = input.owned_string()?;
                if text.len() <= MAX_PACKED_BYTES {
                    return Ok(Some(Value { kind: Kind::String, body: Body::Packed(text) }));
                }
                text.shrink_to_fit();
                Ok(object(Kind::String, Object::String(text.into())))
            }
            tag::LIST | tag::LIST_ZIPLIST | tag::LIST_OF_ZIPLISTS | tag::LIST_OF_LISTPACKS => {
                self.list(tag, input).map(ensure_not_empty::<List>)
            }
            tag::SET => self.set(input).map(ensure_not_empty::<Set>),
            tag::SET_INTSET | tag::SET_LISTPACK => {
                self.compact_set(tag, input).map(ensure_not_empty::<Set>)
            }
            tag::ZSET_TEXT_SCORES | tag::ZSET => {
                self.sorted_set(tag, input).map(ensure_not_empty::<SortedSet>)
            }
            tag::ZSET_ZIPLIST | tag::ZSET_LISTPACK => {
                self.compact_sorted_set(tag, input).map(ensure_not_empty::<SortedSet>)
            }
            tag::HASH | tag::HASH_ABSOLUTE_EXPIRY | tag::HASH_EXPIRY => {
                self.hash(tag, input).map(ensure_not_empty::<Hash>)
            }
            tag::HASH_ZIPMAP | tag::HASH_ZIPLIST | tag::HASH_LISTPACK => {
                self.compact_hash::<2>(tag, input).map(ensure_not_empty::<Hash>)
            }
            tag::HASH_LISTPACK_EXPIRY_PRERELEASE | tag::HASH_LISTPACK_EXPIRY => {
                self.compact_hash::<3>(tag, input).map(ensure_not_empty::<Hash>)
            }
            tag::STREAM_1 | tag::STREAM_2 | tag::STREAM_3 | tag::STREAM_4 | tag::STREAM_5 => {
                Ok(object(Kind::Stream, Object::Stream(Box::new(stream::decode(input, tag)?))))
            }
            tag::MODULE => module::decode(input).map(Some),
            tag::MODULE_PRERELEASE => {
                Err(missing_error(&crate::types::extension::decode_module_name(input.length()?)))
            }
            tag::ARRAY => Err(missing_error("array")),
            _ => Err(missing_error(&format!("number {tag}"))),
        }
    }

    fn list(&mut self, tag: u8, input: &mut impl Input) -> Result<Value> {
        let mut value = Value::empty(Kind::List);
        let mut list = value.write::<List>();
        let mut push = |text: &[u8]| _ = list.push(End::Tail, [text].into_iter(), self.limits.list);
        for _ in 0..if tag == tag::LIST_ZIPLIST { 1 } else { input.length()? } {
            let node = match tag {
                tag::LIST => ONE_ELEMENT,
                tag::LIST_OF_LISTPACKS => input.length()?,
                _ => LISTPACK,
            };
            let bytes = input.string(&mut self.scratch)?;
            ensure(matches!(node, ONE_ELEMENT | LISTPACK), "unknown kind of list node")?;
            ensure(tag == tag::LIST || !bytes.is_empty(), "a list node has no bytes")?;
            if node == ONE_ELEMENT {
                push(bytes);
                continue;
            }
            for element in container_of(tag).parse(bytes)? {
                push(element.text(&mut itoa::Buffer::new()));
            }
        }
        Ok(value)
    }

    fn set(&mut self, input: &mut impl Input) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::Set), self.limits.set);
        let mut set = value.write::<Set>();
        let count = input.length()? as usize;
        // Integers are buffered until it is known whether the set keeps them sorted or in insertion
        // order.
        let mut waiting = Some(Vec::new());
        for left in (0..count).rev() {
            let text = input.string(&mut self.scratch)?;
            if let Some(integers) = &mut waiting {
                if let Some(integer) =
                    parse_i64(text).filter(|_| left > 0 && count <= limits.max_entries)
                {
                    integers.push(integer);
                    continue;
                }
                set.expect_members(Element::Text(text), count, limits);
                ensure(
                    integers.iter().all(|&integer| set.insert(Element::Integer(integer), limits)),
                    REPEATED,
                )?;
                waiting = None;
            }
            ensure(set.insert(Element::Text(text), limits), REPEATED)?;
        }
        Ok(value)
    }

    fn compact_set(&mut self, tag: u8, input: &mut impl Input) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::Set), self.limits.set);
        let mut set = value.write::<Set>();
        let members = container_of(tag).parse(input.string(&mut self.scratch)?)?;
        let typical = if tag == tag::SET_INTSET { Element::Integer(0) } else { Element::Text(b"") };
        set.expect_members(typical, members.len(), limits);
        for member in members {
            ensure(set.insert(member, limits), REPEATED)?;
        }
        Ok(value)
    }

    fn sorted_set(&mut self, tag: u8, input: &mut impl Input) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::SortedSet), self.limits.sorted_set);
        let mut set = value.write::<SortedSet>();
        let count = input.length()?;
        set.expect(count as usize, limits);
        let mut lost_signs = Vec::new();
        for _ in 0..count {
            input.string_into(&mut self.name)?;
            let score = if tag == tag::ZSET {
                f64::from_le_bytes(input.array()?)
            } else {
                text_score(input)?
            };
            ensure(!score.is_nan(), "a score is not a number")?;
            ensure(set.insert(&self.name, score, limits), REPEATED)?;
            if score == 0.0 && score.is_sign_negative() && set.read().is_listpack() {
                lost_signs.push(self.name.clone());
            }
        }
        // A listpack has no negative zero, but a later member may have converted the set to another
        // encoding.
        for member in lost_signs {
            set.remove(&member);
            set.insert(&member, -0.0, limits);
        }
        Ok(value)
    }

    fn compact_sorted_set(&mut self, tag: u8, input: &mut impl Input) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::SortedSet), self.limits.sorted_set);
        let mut set = value.write::<SortedSet>();
        let elements = container_of(tag).parse(input.string(&mut self.scratch)?)?;
        let entries = groups_of::<2>(&elements)?;
        set.expect(entries.len(), limits);
        for &[member, score] in entries {
            let is_new =
                set.insert(member.text(&mut itoa::Buffer::new()), compact::score(score)?, limits);
            ensure(is_new, REPEATED)?;
        }
        Ok(value)
    }

    fn hash(&mut self, tag: u8, input: &mut impl Input) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::Hash), self.limits.hash);
        let mut hash = value.write::<Hash>();
        let deadline_follows =
            tag == tag::HASH_ABSOLUTE_EXPIRY && self.version == Version::VALKEY_9;
        let deadline_precedes = tag != tag::HASH && !deadline_follows;
        let origin_ms =
            if tag == tag::HASH_EXPIRY { input.time_ms()?.saturating_sub(1) } else { 0 };
        let count = input.length()?;
        hash.expect_fields(count as usize, limits);
        for _ in 0..count {
            let after_ms = if deadline_precedes { input.length()? } else { 0 };
            let mut deadline_ms =
                (after_ms > 0).then(|| origin_ms.saturating_add_unsigned(after_ms));
            input.string_into(&mut self.name)?;
            let text = if deadline_follows {
                input.string_into(&mut self.scratch)?;
                // Valkey allows later deadlines than Redis does.
                deadline_ms =
                    Some(input.time_ms()?.min(MAX_DEADLINE_MS)).filter(|&time_ms| time_ms != -1);
                &self.scratch
            } else {
                input.string(&mut self.scratch)?
            };
            ensure(hash.load(field(&self.name, text, deadline_ms)?, limits), REPEATED)?;
        }
        Ok(value)
    }

    /// Each field is `WIDTH` elements: name, value, and perhaps a deadline or zero.
    fn compact_hash<const WIDTH: usize>(
        &mut self,
        tag: u8,
        input: &mut impl Input,
    ) -> Result<Value> {
        let (mut value, limits) = (Value::empty(Kind::Hash), self.limits.hash);
        let mut hash = value.write::<Hash>();
        if tag == tag::HASH_LISTPACK_EXPIRY {
            let _first_deadline_ms = input.time_ms()?;
        }
        let elements = container_of(tag).parse(input.string(&mut self.scratch)?)?;
        let fields = groups_of::<WIDTH>(&elements)?;
        hash.expect_fields(fields.len(), limits);
        if WIDTH == 3 {
            hash.expect_deadlines();
        }
        let [name_digits, text_digits] = &mut [itoa::Buffer::new(); 2];
        let mut previous_ms = 0;
        for parts in fields {
            let deadline_ms = parts.get(2).copied().map(compact::integer).transpose()?;
            let (name, text) = (parts[0].text(name_digits), parts[1].text(text_digits));
            let field = field(name, text, deadline_ms.filter(|&time_ms| time_ms != 0))?;
            let time_ms = field.deadline_ms.unwrap_or(i64::MAX);
            let is_in_order = std::mem::replace(&mut previous_ms, time_ms) <= time_ms;
            ensure(is_in_order, "fields are not in the order of their deadlines")?;
            ensure(hash.load(field, limits), REPEATED)?;
        }
        Ok(value)
    }
}

fn missing_error(type_name: &str) -> Error {
    Error::Unsupported(format!("this server lacks the type {type_name}"))
}

fn ensure_not_empty<T: crate::types::Type>(value: Value) -> Option<Value>
where
    for<'a> T::Reader<'a>: Describe,
{
    let is_empty = value.read::<T>().element_count() == 0;
    (!is_empty).then_some(value)
}

fn groups_of<'a, const N: usize>(elements: &'a [Element<'a>]) -> Result<&'a [[Element<'a>; N]]> {
    let (groups, rest) = elements.as_chunks();
    ensure(rest.is_empty(), "a container ends inside an entry").map(|()| groups)
}

fn field<'a>(key: &'a [u8], value: &'a [u8], deadline_ms: Option<i64>) -> Result<Record<'a>> {
    let in_range = deadline_ms.is_none_or(|time_ms| (0..=MAX_DEADLINE_MS).contains(&time_ms));
    ensure(in_range, "a field's deadline is out of range").map(|()| Record {
        key,
        value,
        deadline_ms,
    })
}

/// Reads a score in the format before Redis 4.0: a length and text, where three lengths encode
/// special values.
fn text_score(input: &mut impl Input) -> Result<f64> {
    Ok(match input.byte()? {
        253 => f64::NAN,
        254 => f64::INFINITY,
        255 => f64::NEG_INFINITY,
        len => parse_f64(input.bytes(len.into())?).unwrap_or(f64::NAN),
    })
}

//! Encodes values as plain sequences of elements: the layouts that every Redis since 5.0 reads.

use std::convert::Infallible;

use super::format::{Version, tag};
use super::output::{Drain, Output};
use super::{module, stream};
use crate::types::hash::{Hash, HashReader, Record};
use crate::types::list::List;
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::stream::Stream;
use crate::types::table::{Frozen, MAX_DEADLINE_MS};
use crate::types::{Body, Element, Kind, Object, Type, Value, ValueRef};

#[inline]
pub fn tag_of(kind: Kind, value: ValueRef) -> u8 {
    match kind {
        Kind::String => tag::STRING,
        Kind::List => tag::LIST,
        Kind::Set => tag::SET,
        Kind::SortedSet => tag::ZSET,
        Kind::Hash if first_deadline_ms(&Hash::reader(value)).is_some() => tag::HASH_EXPIRY,
        Kind::Hash => tag::HASH,
        Kind::Stream => stream::tag_of(Stream::reader(value)),
        Kind::Extension(_) => tag::MODULE,
    }
}

/// Writes the value that follows a key. `tag` comes from [`tag_of`].
#[inline]
pub fn value(out: &mut Output<impl Drain>, tag: u8, kind: Kind, value: ValueRef) {
    match (kind, value) {
        (_, ValueRef::Object(Object::String(text))) => out.string(text),
        (Kind::String, ValueRef::Packed(text)) => out.string(text),
        _ => collection(out, tag, kind, value),
    }
}

fn collection(out: &mut Output<impl Drain>, tag: u8, kind: Kind, value: ValueRef) {
    match kind {
        Kind::String => unreachable!("a string is packed or an Object::String"),
        Kind::List => {
            let list = List::reader(value);
            out.length(list.len() as u64);
            list.iter().for_each(|element| write_element(out, element));
        }
        Kind::Set => {
            let set = Set::reader(value);
            out.length(set.len() as u64);
            set.iter().for_each(|member| write_element(out, member));
        }
        Kind::SortedSet => {
            let set = SortedSet::reader(value);
            out.length(set.len() as u64);
            // Highest first, which is the order that Redis loads fastest.
            set.for_each(0..set.len(), true, |entry| {
                out.string(entry.member);
                out.raw(&entry.score.to_le_bytes());
            });
        }
        Kind::Hash => {
            let hash = Hash::reader(value);
            let deadlines = begin_hash(out, tag, first_deadline_ms(&hash), hash.len());
            hash.iter().for_each(|field| write_field(out, field, deadlines));
        }
        Kind::Stream => stream::encode(out, tag, Stream::reader(value)),
        Kind::Extension(id) => module::encode(out, id.get_type(), value),
    }
}

/// A value that is encoded outside its shard. It releases each chunk once that is encoded, so that
/// the shard need not copy it.
pub enum Detached {
    Value(Value),
    /// A hash or a set.
    Table(Kind, Frozen),
}

impl Detached {
    pub(super) fn tag(&self) -> u8 {
        match self {
            Detached::Value(value) => tag_of(value.kind, value.value_ref()),
            Detached::Table(Kind::Set, _) => tag::SET,
            Detached::Table(_, table) if table.next_deadline_ms.is_some() => tag::HASH_EXPIRY,
            Detached::Table(..) => tag::HASH,
        }
    }

    /// As [`value`].
    pub(super) fn encode(self, out: &mut Output<impl Drain>, tag: u8) {
        match self {
            Detached::Table(Kind::Set, table) => {
                out.length(table.record_count as u64);
                table.drain(|member| out.string(member.key));
            }
            Detached::Table(_, table) => {
                let first_ms = table.next_deadline_ms.map(|ms| ms.clamp(0, MAX_DEADLINE_MS));
                let deadlines = begin_hash(out, tag, first_ms, table.record_count);
                table.drain(|field| write_field(out, field, deadlines));
            }
            Detached::Value(Value { kind: Kind::List, body: Body::Object(object) }) => {
                out.length(List::reader(ValueRef::Object(&object)).len() as u64);
                let Object::List(list) = *object else { unreachable!("a list's object") };
                let Ok(()) = list.consume::<Infallible>(|element| {
                    write_element(out, element);
                    Ok(())
                });
            }
            Detached::Value(other) => value(out, tag, other.kind, other.value_ref()),
        }
    }
}

fn write_element(out: &mut Output<impl Drain>, element: Element) {
    out.string(element.text(&mut itoa::Buffer::new()));
}

fn first_deadline_ms(hash: &HashReader) -> Option<i64> {
    hash.next_deadline_ms()?;
    hash.iter().filter_map(|field| field.deadline_ms).min()
}

/// Where a hash's layout stores the deadlines of its fields.
#[derive(Clone, Copy)]
enum Deadlines {
    None,
    /// Before each field, relative to this time.
    Since(i64),
    Behind,
}

/// Writes a hash's header. `first_ms` is a lower bound on the deadlines of its fields.
fn begin_hash(
    out: &mut Output<impl Drain>,
    tag: u8,
    first_ms: Option<i64>,
    len: usize,
) -> Deadlines {
    let deadlines = match first_ms {
        None => Deadlines::None,
        Some(_) if tag == tag::HASH_ABSOLUTE_EXPIRY => Deadlines::Behind,
        Some(first_ms) => {
            out.require(Version::REDIS_7_4);
            out.time_ms(first_ms);
            Deadlines::Since(first_ms)
        }
    };
    out.length(len as u64);
    deadlines
}

#[inline]
fn write_field(out: &mut Output<impl Drain>, field: Record, deadlines: Deadlines) {
    if let Deadlines::Since(first_ms) = deadlines {
        out.length(field.deadline_ms.map_or(0, |time_ms| time_ms.abs_diff(first_ms) + 1));
    }
    out.string(field.key);
    out.string(field.value);
    if let Deadlines::Behind = deadlines {
        out.time_ms(field.deadline_ms.unwrap_or(-1));
    }
}

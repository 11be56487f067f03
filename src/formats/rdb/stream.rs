//! Streams in RDB: listpacks of entries, then counters, groups and idempotent producers.
//!
//! A listpack starts with its counts of live and deleted entries, the field names that entries may
//! share, and a zero. Each entry has flags, an ID relative to the listpack's key, its own names
//! unless it shares them, its values, and its element count.

use super::compact::{self, Container, Listpack};
use super::format::{Version, tag};
use super::input::Input;
use super::output::{Drain, Output};
use crate::formats::error::{Error, Result, ensure};
use crate::types::Element;
use crate::types::stream::{
    ConsumerId, Entry, Group, LargeStream, Limits, Log, MAX_ENTRY_BYTES, Producers, Retention,
    StreamId,
};

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;
/// Each listpack is loaded as one node, whatever the current limits are.
const UNLIMITED: Limits = Limits { node_max_bytes: 0, node_max_entries: 0 };
/// Shared names may be stored once for each entry in memory. This bounds the expansion of a
/// listpack.
const MAX_EXPANSION: usize = 1024;

/// Returns the oldest layout that can represent `stream`. Each layout extends the previous one, and
/// has a higher tag.
pub fn tag_of(LargeStream { log, groups, producers }: &LargeStream) -> u8 {
    let mut consumers = groups.iter().flat_map(|(_, group)| group.consumers());
    if groups.iter().any(|(_, group)| group.released_count() > 0) {
        tag::STREAM_5
    } else if producers.retention() != Retention::DEFAULT
        || (producers.iter().len(), producers.added, producers.duplicates) != (0, 0, 0)
    {
        tag::STREAM_4
    } else if consumers.any(|consumer| consumer.active_ms != Some(consumer.seen_ms)) {
        tag::STREAM_3
    } else if groups.iter().len() > 0
        || (log.entries_added, log.max_deleted_id) != (log.len(), StreamId::MIN)
    {
        tag::STREAM_2
    } else {
        tag::STREAM_1
    }
}

pub fn encode(out: &mut Output<impl Drain>, layout: u8, stream: &LargeStream) {
    out.require(match layout {
        tag::STREAM_1 => Version::REDIS_5,
        tag::STREAM_2 => Version::REDIS_7_0,
        tag::STREAM_3 => Version::REDIS_7_2,
        tag::STREAM_4 => Version::REDIS_8_6,
        _ => Version::REDIS_8_8,
    });
    let log = &stream.log;
    let mut entries = log.range(StreamId::MIN..=StreamId::MAX);
    let nodes = log.nodes().iter().filter(|node| node.len > 0);
    out.length(nodes.clone().count() as u64);
    for node in nodes {
        let entries: Vec<_> = entries.by_ref().take(node.len as usize).collect();
        out.string(&raw_id(entries[0].id));
        out.string(&pack(&entries));
    }
    out.length(log.len());
    write_id(out, log.last_id);
    if layout >= tag::STREAM_2 {
        write_id(out, log.first_id());
        write_id(out, log.max_deleted_id);
        out.length(log.entries_added);
    }
    out.length(stream.groups.iter().len() as u64);
    for (name, group) in stream.groups.iter() {
        out.string(name);
        encode_group(out, layout, group);
    }
    if layout >= tag::STREAM_4 {
        encode_producers(out, &stream.producers);
    }
}

fn raw_id(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

fn write_id(out: &mut Output<impl Drain>, id: StreamId) {
    out.length(id.ms);
    out.length(id.seq);
}

fn pack(entries: &[Entry]) -> Vec<u8> {
    let (mut pack, first) = (Listpack::default(), &entries[0]);
    let names: Vec<_> = first.pairs().map(|(name, _)| name).collect();
    [entries.len(), 0, names.len()].into_iter().for_each(|count| pack.push_integer(count as i64));
    names.iter().for_each(|&name| pack.push_element(name));
    pack.push_integer(0);
    for entry in entries {
        let count = entry.pairs().len() as i64;
        let shares = entry.pairs().map(|(name, _)| name).eq(names.iter().copied());
        pack.push_integer(if shares { SHARES_NAMES } else { 0 });
        pack.push_integer(entry.id.ms.wrapping_sub(first.id.ms) as i64);
        pack.push_integer(entry.id.seq.wrapping_sub(first.id.seq) as i64);
        if !shares {
            pack.push_integer(count);
        }
        for (name, value) in entry.pairs() {
            if !shares {
                pack.push_element(name);
            }
            pack.push_element(value);
        }
        pack.push_integer(if shares { 3 + count } else { 4 + 2 * count });
    }
    pack.finish()
}

fn encode_group(out: &mut Output<impl Drain>, layout: u8, group: &Group) {
    write_id(out, group.last_id);
    out.length(group.entries_read.unwrap_or(u64::MAX));
    out.length(group.pending_count() as u64);
    for (id, pending) in group.pending_from(StreamId::MIN) {
        out.raw(&raw_id(id));
        out.time_ms(pending.delivered_ms);
        out.length(pending.deliveries as u64);
    }
    out.length(group.consumers().len() as u64);
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.time_ms(consumer.seen_ms);
        if layout >= tag::STREAM_3 {
            out.time_ms(consumer.active_ms.unwrap_or(-1));
        }
        out.length(consumer.pending_count() as u64);
        consumer.pending_from(StreamId::MIN).for_each(|id| out.raw(&raw_id(id)));
    }
    if layout >= tag::STREAM_5 {
        out.length(group.released_count() as u64);
        group.released().into_iter().for_each(|id| out.raw(&raw_id(id)));
    }
}

fn encode_producers(out: &mut Output<impl Drain>, producers: &Producers) {
    out.length(producers.retention().duration_s.into());
    out.length(producers.retention().max_size.into());
    out.length(producers.iter().len() as u64);
    for (name, producer) in producers.iter() {
        out.string(name);
        out.length(producer.records().len() as u64);
        for (message, id) in producer.records() {
            out.string(message);
            write_id(out, id);
        }
    }
    out.length(producers.added);
    out.length(producers.duplicates);
}

pub fn decode(input: &mut impl Input, layout: u8) -> Result<LargeStream> {
    let (mut stream, mut scratch) = (LargeStream::default(), Vec::new());
    let log = &mut stream.log;
    for _ in 0..input.length()? {
        let key = input.string(&mut scratch)?.try_into();
        let key = key.map_err(|_| Error::Malformed("a stream node's key is not an ID"))?;
        log.end_node();
        unpack(u128::from_be_bytes(key).into(), input.string(&mut scratch)?, log)?;
    }
    ensure(input.length()? == log.len(), "a stream does not have its stated length")?;
    let last_id = read_id(input)?;
    ensure(last_id >= log.last_id, "a stream has an entry above its last ID")?;
    log.last_id = last_id;
    if layout >= tag::STREAM_2 {
        let _first_id = read_id(input)?;
        (log.max_deleted_id, log.entries_added) = (read_id(input)?, input.length()?);
    }
    for _ in 0..input.length()? {
        let (name, group) = (input.owned_string()?, decode_group(input, layout, log)?);
        ensure(stream.groups.insert(&name, group), "a consumer group is there twice")?;
    }
    if layout >= tag::STREAM_4 {
        decode_producers(input, &mut stream.producers)?;
    }
    Ok(stream)
}

fn read_id(input: &mut impl Input) -> Result<StreamId> {
    Ok(StreamId { ms: input.length()?, seq: input.length()? })
}

fn read_raw_id(input: &mut impl Input) -> Result<StreamId> {
    Ok(u128::from_be_bytes(input.array()?).into())
}

struct Elements<'a>(&'a [Element<'a>]);

impl<'a> Elements<'a> {
    fn take(&mut self, count: i64) -> Result<&'a [Element<'a>]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.0.split_off(..count));
        taken.ok_or(Error::Malformed("a stream node ends inside an entry"))
    }

    fn integer(&mut self) -> Result<i64> {
        compact::integer(self.take(1)?[0])
    }
}

fn unpack(key: StreamId, bytes: &[u8], log: &mut Log) -> Result<()> {
    let elements = Container::Listpack.parse(bytes)?;
    let mut rest = Elements(&elements);
    let (live_count, _deleted_count, name_count) =
        (rest.integer()?, rest.integer()?, rest.integer()?);
    let names = rest.take(name_count)?;
    ensure(rest.integer()? == 0, "a stream node has a malformed first entry")?;
    let (len_before, mut fields) = (log.len(), Vec::new());
    let mut bytes_left = bytes.len() * MAX_EXPANSION;
    while !rest.0.is_empty() {
        let (before, flags) = (rest.0.len(), rest.integer()?);
        let ms = key.ms.wrapping_add_signed(rest.integer()?);
        let id = StreamId { ms, seq: key.seq.wrapping_add_signed(rest.integer()?) };
        fields.clear();
        if flags & SHARES_NAMES != 0 {
            fields.extend(names.iter().zip(rest.take(name_count)?).flat_map(|(&n, &v)| [n, v]));
        } else {
            let count = rest.integer()?;
            fields.extend(rest.take(count.saturating_mul(2))?);
        }
        ensure((before - rest.0.len()) as i64 == rest.integer()?, "a stream entry is miscounted")?;
        if flags & DELETED == 0 {
            let size: usize = fields.iter().map(|field| field.listpack_bytes()).sum();
            ensure(
                size > 0 && size <= bytes_left.min(2 * MAX_ENTRY_BYTES),
                "a stream entry is empty or too large",
            )?;
            ensure(id > log.last_id || log.is_empty(), "stream entries are out of order")?;
            bytes_left -= size;
            log.append(id, &fields, UNLIMITED);
        }
    }
    ensure((log.len() - len_before) as i64 == live_count, "a stream node is miscounted")
}

/// A pending entry whose owner has not been read yet.
struct PendingEntry {
    id: StreamId,
    delivered_ms: i64,
    deliveries: i64,
    claimed: bool,
    owner: Option<ConsumerId>,
}

/// Reads an ID, and marks its pending entry as assigned.
fn claim<'a>(
    input: &mut impl Input,
    pending: &'a mut [PendingEntry],
) -> Result<&'a mut PendingEntry> {
    let id = read_raw_id(input)?;
    let at = pending.binary_search_by_key(&id, |entry| entry.id);
    let entry = &mut pending[at.map_err(|_| Error::Malformed("an owned entry is not pending"))?];
    ensure(
        !std::mem::replace(&mut entry.claimed, true),
        "Stream consumer PEL entry already has a consumer assigned",
    )?;
    Ok(entry)
}

fn decode_group(input: &mut impl Input, layout: u8, log: &Log) -> Result<Group> {
    let last_id = read_id(input)?;
    let entries_read = match layout {
        tag::STREAM_1 => log.entries_up_to(last_id),
        _ => Some(input.length()?).filter(|&count| count != u64::MAX),
    };
    let (mut group, mut pending) = (Group::new(last_id, entries_read), Vec::new());
    for _ in 0..input.length()? {
        let (id, delivered_ms, deliveries) =
            (read_raw_id(input)?, input.time_ms()?, input.length()? as i64);
        pending.push(PendingEntry { id, delivered_ms, deliveries, claimed: false, owner: None });
    }
    ensure(pending.is_sorted_by(|a, b| a.id < b.id), "pending entries are out of order")?;
    for _ in 0..input.length()? {
        let (name, seen_ms) = (input.owned_string()?, input.time_ms()?);
        let (consumer, is_new) = group.ensure_consumer(&name, seen_ms);
        ensure(is_new, "Duplicate stream consumer detected")?;
        let active_ms = if layout >= tag::STREAM_3 { input.time_ms()? } else { seen_ms };
        group.consumer_mut(consumer).active_ms = Some(active_ms).filter(|&time_ms| time_ms != -1);
        for _ in 0..input.length()? {
            claim(input, &mut pending)?.owner = Some(consumer);
        }
    }
    for _ in 0..if layout >= tag::STREAM_5 { input.length()? } else { 0 } {
        let entry = claim(input, &mut pending)?;
        group.release(entry.id, entry.deliveries);
    }
    for entry in pending {
        ensure(entry.claimed, "a pending entry has no owner")?;
        if let Some(owner) = entry.owner {
            group.assign(entry.id, owner, entry.delivered_ms, entry.deliveries);
        }
    }
    Ok(group)
}

fn decode_producers(input: &mut impl Input, producers: &mut Producers) -> Result<()> {
    let mut setting = |max: u32| {
        let value = input.length()?;
        ensure((1..=max.into()).contains(&value), "an IDMP setting is out of range")
            .map(|()| value as u32)
    };
    let (duration_s, max_size) =
        (setting(Retention::MAX.duration_s)?, setting(Retention::MAX.max_size)?);
    producers.set_retention(Retention { duration_s, max_size });
    for _ in 0..input.length()? {
        let name = input.owned_string()?;
        for _ in 0..input.length()? {
            producers.record(&name, &input.owned_string()?, read_id(input)?);
        }
    }
    (producers.added, producers.duplicates) = (input.length()?, input.length()?);
    Ok(())
}

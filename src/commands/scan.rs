//! Finding keys without knowing their names.

use super::common::{ScanOptions, parse_cursor};
use crate::command::Command;
use crate::db::{Context, Exclusive, ScatterGather};
use crate::keyspace::{Layout, Table};
use crate::resp::{Arg, Args, Reply, Result};
use crate::util::glob;

/// Where expired keys are only hidden, there may be no other kind to find.
const MAX_RANDOM_TRIES: usize = 100;

pub fn commands() -> Vec<Command> {
    vec![
        Command::scatter_gather::<Scan>("scan", -2, "readonly @keyspace")
            .tips("nondeterministic_output request_policy:special response_policy:special")
            .doc(
                "2.8.0",
                "cursor [MATCH pattern] [COUNT count] [TYPE type]",
                "Lists keys, a few at a time.",
            ),
        Command::scatter_gather::<Keys>("keys", 2, "readonly @keyspace @dangerous")
            .tips("request_policy:all_shards nondeterministic_output_order")
            .doc("1.0.0", "pattern", "Lists all keys that match a pattern."),
        Command::exclusive("randomkey", 1, randomkey, "readonly @keyspace")
            .tips("request_policy:all_shards response_policy:special nondeterministic_output")
            .doc("1.0.0", "", "Names a key, picked at random."),
    ]
}

/// One shard's keys, encoded as the elements of an array reply.
struct KeyList {
    elements: Reply,
    count: usize,
}

impl KeyList {
    fn new(cx: &Context) -> KeyList {
        let mut elements = Reply::default();
        elements.limit_growth(cx.get_reply_allowance());
        KeyList { elements, count: 0 }
    }

    fn push(&mut self, key: &[u8]) {
        self.elements.bulk(key);
        self.count += 1;
    }

    fn write_all<'a>(lists: impl Iterator<Item = &'a KeyList> + Clone, reply: &mut Reply) {
        reply.array(lists.clone().map(|list| list.count).sum());
        lists.for_each(|list| reply.append(&list.elements));
    }
}

/// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
///
/// A cursor is a shard index above a cursor in that shard's table, and fits a JavaScript number.
/// Every page but the last has at least `count` keys. To that end a shard never leaves a remainder of
/// fewer than `count` keys, and later shards also scan if the cursor is at the start of a shard.
struct Scan;

struct ScanPage {
    keys: KeyList,
    visited_count: usize,
    /// The cursor at which this page starts, and the one within its shard that follows it.
    start_cursor: u64,
    next_cursor: Option<u64>,
}

impl ScatterGather for Scan {
    /// `None` for a shard before the cursor.
    type Partial = Option<ScanPage>;

    fn map(cx: &mut Context, shard: usize, args: Args) -> Result<Option<ScanPage>> {
        let (cursor, options) = (parse_cursor(args[1])?, ScanOptions::parse(&args[2..], None)?);
        let bits = Layout::of(cx.config()).cursor_bits();
        let shard_cursor = (shard as u64) << bits;
        if (shard as u64) < cursor >> bits {
            return Ok(None);
        }
        let (start_cursor, table) =
            (cursor.max(shard_cursor), &cx.shard(shard).keyspace.tables[cx.client_state.db()]);
        let should_scan = start_cursor == cursor || cursor.trailing_zeros() >= bits;
        let mut expired_keys = Vec::new();
        let mut page = ScanPage {
            keys: KeyList::new(cx),
            visited_count: 0,
            start_cursor,
            next_cursor: Some(start_cursor),
        };
        while let Some(next_cursor) = page.next_cursor
            && ((should_scan && page.visited_count < options.count)
                || ends_within(table, next_cursor - shard_cursor, options.count))
        {
            let remaining_count = options.count - page.visited_count % options.count;
            let table_cursor = table.scan(next_cursor - shard_cursor, remaining_count, |entry| {
                page.visited_count += 1;
                if !options.matches(entry.key()) {
                } else if entry.is_expired(cx.horizon_ms) && !cx.sees_expired() {
                    expired_keys.push(entry.key().to_vec());
                } else if options.type_name.is_none_or(|name| name.is(entry.kind().name())) {
                    page.keys.push(entry.key());
                }
            });
            page.next_cursor = table_cursor.map(|table_cursor| shard_cursor | table_cursor);
        }
        expired_keys.iter().for_each(|key| _ = cx.contains_unexpired(key));
        Ok(Some(page))
    }

    fn reduce(args: Args, pages: Vec<Option<ScanPage>>, reply: &mut Reply) -> Result<()> {
        let count = ScanOptions::parse(&args[2..], None)?.count;
        let pages = || pages.iter().flatten();
        let (mut visited_count, mut page_count, mut next_cursor) = (0, 0, None);
        for page in pages() {
            if visited_count >= count && page.visited_count > 0 {
                next_cursor = Some(page.start_cursor);
            } else {
                (visited_count, page_count) = (visited_count + page.visited_count, page_count + 1);
                next_cursor = page.next_cursor;
            }
            if next_cursor.is_some() {
                break;
            }
        }
        reply.array(2);
        reply.bulk(itoa::Buffer::new().format(next_cursor.unwrap_or(0)));
        KeyList::write_all(pages().take(page_count).map(|page| &page.keys), reply);
        Ok(())
    }
}

/// Returns whether a scan of `table` from `cursor` ends after fewer than `count` entries.
fn ends_within(table: &Table, mut cursor: u64, count: usize) -> bool {
    let mut visited_count = 0;
    while visited_count < count {
        match table.scan(cursor, count - visited_count, |_| visited_count += 1) {
            Some(next_cursor) => cursor = next_cursor,
            None => break,
        }
    }
    visited_count < count
}

/// KEYS pattern
struct Keys;

impl ScatterGather for Keys {
    type Partial = KeyList;

    fn map(cx: &mut Context, shard: usize, args: Args) -> Result<KeyList> {
        let mut keys = KeyList::new(cx);
        for entry in cx.shard(shard).keyspace.tables[cx.client_state.db()].entries() {
            if glob::matches(args[1], entry.key())
                && (!entry.is_expired(cx.horizon_ms) || cx.sees_expired())
            {
                keys.push(entry.key());
            }
        }
        Ok(keys)
    }

    fn reduce(_: Args, lists: Vec<KeyList>, reply: &mut Reply) -> Result<()> {
        KeyList::write_all(lists.iter(), reply);
        Ok(())
    }
}

fn randomkey(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let mut rng = cx.home_shard().rng.fork();
    for tries in 1.. {
        let mut pick = rng.usize(..cx.tables().map(Table::len).sum::<usize>().max(1));
        let table = cx
            .tables()
            .find(|table| pick.checked_sub(table.len()).map(|rest| pick = rest).is_none());
        let key = table.and_then(|table| table.random(&mut rng)).map(|entry| entry.key().to_vec());
        let gives_up = tries >= MAX_RANDOM_TRIES && !cx.routing().may_delete_keys();
        if key.as_ref().is_none_or(|key| cx.contains_unexpired(key) || gives_up) {
            reply.bulk_or_null(key);
            break;
        }
    }
    Ok(())
}

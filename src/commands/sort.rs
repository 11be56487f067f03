//! SORT and SORT_RO. Text is ordered by its bytes, as Redis orders it in the C locale.

use std::cmp::Ordering;
use std::ffi::CStr;
use std::ops::Range;

use crate::client::{authorization, cluster_compatibility};
use crate::command::{BeginSearch, Command, FindKeys, Handler, KeyFlags, LockScope, Router};
use crate::config::EventClasses;
use crate::db::{Context, Event, LookupMode, Nesting};
use crate::process::collate;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::hash::Hash;
use crate::types::list::{self, End, List};
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::string::Str;
use crate::types::{Kind, Value, describe};
use crate::util::byte_list::ByteList;
use crate::util::number::{parse_f64, parse_f64_lenient};
use crate::util::slot::slot_of;

pub fn commands() -> Vec<Command> {
    let declare = |name, handler: Handler, flags: &str| {
        Command::new(name, -2, handler, &format!("{flags} @set @sortedset @list @dangerous"))
            .key(1, "RO access")
            .key_spec(BeginSearch::Unknown, FindKeys::Unknown, "RO access")
            .lock_scope(LockScope::Dynamic(reach))
    };
    vec![
        declare("sort", |cx, args, reply| sort(cx, args, true, reply), "write denyoom")
            .key_spec(BeginSearch::Unknown, FindKeys::Unknown, "OW update")
            .find_keys(sort_keys)
            .doc(
                "1.0.0",
                "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] [STORE destination]",
                "Orders a list, set or sorted set, and lists or saves the result.",
            ),
        declare("sort_ro", |cx, args, reply| sort(cx, args, false, reply), "readonly").doc(
            "7.0.0",
            "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
            "SORT without STORE, so that replicas take it.",
        ),
    ]
}

/// A pattern can lead to any shard.
fn reach(_: &Router, args: Args) -> LockScope {
    if args[2..].iter().any(|word| word.contains(&b'*')) {
        LockScope::AllShards
    } else {
        LockScope::Keys
    }
}

/// Of several destinations, the last counts.
fn sort_keys(args: Args, report: &mut dyn FnMut(usize, KeyFlags)) {
    report(1, KeyFlags::RO | KeyFlags::ACCESS);
    let (mut at, mut destination) = (2, None);
    while at + 1 < args.len() {
        let word = args[at];
        destination = word.is("STORE").then_some(at + 1).or(destination);
        at += if word.is("STORE") || word.is("BY") || word.is("GET") { 2 } else { 1 };
    }
    destination.into_iter().for_each(|at| report(at, KeyFlags::OW | KeyFlags::UPDATE));
}

/// What BY or GET makes of an element.
#[derive(Clone, Copy, Default)]
enum Pattern<'a> {
    #[default]
    Itself,
    Nothing,
    /// The string, or a field of the hash, whose key has the element between these.
    Lookup {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr::memchr(b'*', text) else {
            return if text == b"#" { Pattern::Itself } else { Pattern::Nothing };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => {
                Pattern::Lookup { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) }
            }
            None => Pattern::Lookup { prefix, suffix: rest, field: None },
        }
    }

    /// `key` is scratch space. A key of the wrong type counts as missing.
    fn apply<'r>(
        self,
        cx: &'r mut Context,
        element: &'r [u8],
        key: &mut Vec<u8>,
    ) -> Option<&'r [u8]> {
        let Pattern::Lookup { prefix, suffix, field } = self else {
            return matches!(self, Pattern::Itself).then_some(element);
        };
        key.clear();
        [prefix, element, suffix].into_iter().for_each(|part| key.extend_from_slice(part));
        let Some(field) = field else { return Some(cx.read::<Str>(key).ok()??.bytes()) };
        let key_handle = super::hash::find(cx, key, LookupMode::Read, &[field]).ok()??;
        let record = cx.reader::<Hash>(key_handle).ok()?.get(field)?;
        (!record.is_due(cx.field_horizon_ms())).then_some(record.value)
    }
}

/// Refuses a pattern that could reach keys which the command may not use.
fn check_pattern(cx: &Context, args: Args, option: &str, pattern: &[u8]) -> Result<()> {
    if sole_slot(pattern) != Some(slot_of(args[1])) {
        let reason = "in Cluster mode when keys formed by the pattern may be in different slots";
        cluster_compatibility::reject_in_cluster_mode(cx, || {
            format!("ERR {option} option of SORT denied {reason}.").into()
        })?;
    }
    if !authorization::may_read_any_key(cx, args) {
        return Err(format!(
            "ERR {option} option of SORT denied due to insufficient ACL permissions."
        )
        .into());
    }
    Ok(())
}

/// The slot of every key that a pattern can name, if it has no wildcard or a tag before the first.
fn sole_slot(pattern: &[u8]) -> Option<u16> {
    let fixed = pattern.split(|byte| b"*?[\\".contains(byte)).next()?;
    let tag_len = || memchr::memchr(b'}', &fixed[memchr::memchr(b'{', fixed)? + 1..]);
    (fixed.len() == pattern.len() || tag_len().is_some_and(|len| len > 0)).then(|| slot_of(fixed))
}

#[derive(Default)]
struct Query<'a> {
    by: Pattern<'a>,
    keeps_order: bool,
    is_alpha: bool,
    is_descending: bool,
    /// Offset and count.
    limit: Option<(i64, i64)>,
    columns: Vec<Pattern<'a>>,
    destination: Option<&'a [u8]>,
}

impl<'a> Query<'a> {
    fn parse(cx: &Context, args: Args<'a>, may_store: bool) -> Result<Self> {
        let (mut query, mut options) = (Query::default(), Options(&args[2..]));
        while let Some(word) = options.next() {
            if word.is("ASC") || word.is("DESC") {
                query.is_descending = word.is("DESC");
            } else if word.is("ALPHA") {
                query.is_alpha = true;
            } else if word.is("LIMIT") && options.rest().len() >= 2 {
                query.limit = Some((options.value()?.int()?, options.value()?.int()?));
            } else if word.is("STORE") && may_store {
                query.destination = Some(options.value()?);
            } else if word.is("BY") {
                let text = options.value()?;
                query.by = Pattern::parse(text);
                match query.by {
                    Pattern::Lookup { .. } => check_pattern(cx, args, "BY", text)?,
                    _ => query.keeps_order = true,
                }
            } else if word.is("GET") {
                let text = options.value()?;
                check_pattern(cx, args, "GET", if text == b"#" { args[1] } else { text })?;
                query.columns.push(Pattern::parse(text));
            } else {
                return Err(Error::SYNTAX);
            }
        }
        if query.columns.is_empty() {
            query.columns.push(Pattern::Itself);
        }
        Ok(query)
    }

    fn page(&self, len: usize) -> Range<usize> {
        let (offset, count) = self.limit.unwrap_or((0, -1));
        let start = len.min(offset.max(0) as usize);
        // As unsigned, a negative count takes everything.
        start..start + (len - start).min(count as usize)
    }

    /// The elements of `key`: just the page, in order, if they are to keep their order.
    fn elements(&mut self, cx: &mut Context, key: &[u8]) -> Result<ByteList> {
        let (mut elements, mut digits) = (ByteList::default(), itoa::Buffer::new());
        let Some(key_handle) = cx.find(key, LookupMode::Read) else { return Ok(elements) };
        let kind = cx.entry(key_handle).kind();
        if kind == Kind::Set
            && self.keeps_order
            && (self.destination.is_some() || cx.nesting.contains(Nesting::SCRIPT))
        {
            // A set has no order that a replica would share.
            (self.keeps_order, self.is_alpha, self.by) = (false, true, Pattern::Itself);
        }
        let len = describe::element_count(kind, cx.entry(key_handle).value_ref());
        let page = if self.keeps_order { self.page(len) } else { 0..len };
        let reverse = self.keeps_order && self.is_descending;
        match kind {
            Kind::List => {
                let walk = cx
                    .reader::<List>(key_handle)?
                    .walk(if reverse { End::Tail } else { End::Head }, page.start);
                walk.take(page.len()).for_each(|element| elements.push(element.text(&mut digits)));
            }
            Kind::Set => {
                let members = cx.reader::<Set>(key_handle)?.iter().skip(page.start);
                members.take(page.len()).for_each(|member| elements.push(member.text(&mut digits)));
            }
            _ => {
                // Redis converts the set in order to sort it.
                let mut set = cx.writer::<SortedSet>(key_handle)?;
                set.leave_listpack();
                let ranks = if reverse { len - page.end..len - page.start } else { page };
                set.read().for_each(ranks, reverse, |entry| elements.push(entry.member));
            }
        }
        Ok(elements)
    }

    /// The indexes of the elements on the page, in order.
    fn order(&self, cx: &mut Context, elements: &ByteList) -> Result<Vec<usize>> {
        if self.keeps_order {
            return Ok((0..elements.len()).collect());
        }
        let mut key = Vec::new();
        if self.is_alpha {
            let mut c_string = Vec::new();
            // A missing text comes before an empty one.
            let (mut texts, mut rows) = (ByteList::default(), Vec::with_capacity(elements.len()));
            for (index, element) in elements.iter().enumerate() {
                let text = self.by.apply(cx, element, &mut key);
                rows.push((text.is_some(), index));
                let text = text.unwrap_or_default();
                // Unless it is storing, Redis collates C strings.
                match self.destination {
                    Some(_) => texts.push(text),
                    None => {
                        c_string.clear();
                        c_string.extend(text.iter().chain(b"\0"));
                        texts.push(&c_string);
                    }
                }
            }
            let get_c_string =
                |index| CStr::from_bytes_until_nul(texts.get(index)).expect("a NUL was appended");
            return Ok(match self.destination {
                Some(_) => self.sorted_page(rows, |a, b| texts.get(a).cmp(texts.get(b))),
                None => self.sorted_page(rows, |a, b| collate(get_c_string(a), get_c_string(b))),
            });
        }
        // Before Redis 8, a master also took an empty text, or one with spaces first or a NUL last.
        let parse = if cx.is_replay() { parse_f64_lenient } else { parse_f64 };
        let mut rows = Vec::with_capacity(elements.len());
        for (index, element) in elements.iter().enumerate() {
            let score = self.by.apply(cx, element, &mut key).map_or(Some(0.0), parse);
            rows.push((
                score.ok_or(Error::new("ERR One or more scores can't be converted into double"))?,
                index,
            ));
        }
        Ok(self.sorted_page(rows, |a, b| elements.get(a).cmp(elements.get(b))))
    }

    /// Rows are a weight and an index. They are ordered by weight, then text, then index.
    fn sorted_page<W: PartialOrd>(
        &self,
        mut rows: Vec<(W, usize)>,
        compare_texts: impl Fn(usize, usize) -> Ordering,
    ) -> Vec<usize> {
        let compare = |a: &(W, usize), b: &(W, usize)| {
            let by_weight = a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal);
            let ascending = by_weight.then_with(|| compare_texts(a.1, b.1));
            if self.is_descending { ascending.reverse() } else { ascending }.then(a.1.cmp(&b.1))
        };
        let page = self.page(rows.len());
        if page.end < rows.len() {
            rows.select_nth_unstable_by(page.end, compare);
        }
        rows[..page.end].sort_unstable_by(compare);
        rows[page].iter().map(|row| row.1).collect()
    }
}

fn sort(cx: &mut Context, args: Args, may_store: bool, reply: &mut Reply) -> Result<()> {
    let mut query = Query::parse(cx, args, may_store)?;
    let elements = query.elements(cx, args[1])?;
    let order = query.order(cx, &elements)?;
    let count = order.len() * query.columns.len();
    let mut for_each_cell = |visit: &mut dyn FnMut(Option<&[u8]>)| {
        let mut key = Vec::new();
        for &index in &order {
            query
                .columns
                .iter()
                .for_each(|column| visit(column.apply(cx, elements.get(index), &mut key)));
        }
    };
    let Some(destination) = query.destination else {
        reply.array(count);
        for_each_cell(&mut |cell| reply.bulk_or_null(cell));
        return Ok(());
    };
    let (mut cells, mut stored) = (ByteList::default(), Value::empty(Kind::List));
    for_each_cell(&mut |cell| cells.push(cell.unwrap_or_default()));
    if count > 0 {
        let limits = list::Limits { max_listpack_size: cx.config().list_max_listpack_size.into() };
        stored.write::<List>().push(End::Tail, cells.iter(), limits);
        cx.count_changes(count - 1);
    }
    cx.store(destination, stored, Event(EventClasses::LIST, "sortstore"));
    reply.count(count);
    Ok(())
}

//! Bloom filter commands, with the replies of the RedisBloom module.

use crate::command::Command;
use crate::db::{Context, Expiry, LookupMode};
use crate::keyspace::NewValue;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::Value;
use crate::types::bloom::{AddError, Bloom, LargeBloom};

const MAX_CAPACITY: i64 = 1 << 30;
const MAX_EXPANSION: i64 = 32_768;
/// A higher error rate is accepted, and taken as this.
const MAX_ERROR_RATE: f64 = 0.25;
const NOT_FOUND: Error = Error::new("ERR not found");

pub fn commands() -> Vec<Command> {
    let write = |name, arity, handler| {
        Command::new(name, arity, handler, "write denyoom @bloom").key(1, "RW")
    };
    let read = |name, arity, handler| {
        Command::new(name, arity, handler, "readonly fast @bloom").key(1, "RO")
    };
    vec![
        Command::new("bf.reserve", -4, reserve, "write denyoom @fast @bloom").key(1, "RW")
            .doc("1.0.0", "key error_rate capacity [EXPANSION expansion] [NONSCALING]", "Makes an empty Bloom filter."),
        write("bf.add", 3, add).doc("1.0.0", "key item", "Adds an item to a Bloom filter."),
        write("bf.madd", -3, madd).doc("1.0.0", "key item [item ...]", "Adds items to a Bloom filter."),
        write("bf.insert", -4, insert).doc(
            "1.0.0",
            "key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING] ITEMS item [item ...]",
            "Adds items to a Bloom filter, saying how to make it if it is missing.",
        ),
        read("bf.exists", 3, exists).doc("1.0.0", "key item", "Tells whether an item may be in a Bloom filter."),
        read("bf.mexists", -3, mexists).doc("1.0.0", "key item [item ...]", "Tells which items may be in a Bloom filter."),
        read("bf.card", 2, card).doc("2.4.4", "key", "Counts the items added to a Bloom filter."),
        read("bf.info", -2, info).doc("1.0.0", "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]", "Describes a Bloom filter."),
    ]
}

/// How to make a filter.
#[derive(Clone, Copy)]
struct Plan {
    capacity: i64,
    error_rate: f64,
    /// Zero if it does not scale.
    expansion: i64,
}

impl Plan {
    const DEFAULT: Plan = Plan { capacity: 100, error_rate: 0.01, expansion: 2 };

    fn build(self) -> Result<LargeBloom> {
        let expansion = (self.expansion > 0).then_some(self.expansion as u32);
        LargeBloom::new(self.capacity as u64, self.error_rate.min(MAX_ERROR_RATE), expansion)
            .ok_or(Error::new("ERR Insufficient memory to create filter"))
    }
}

fn is_error_rate(rate: &f64) -> bool {
    *rate > 0.0 && *rate < 1.0
}

/// An integer between the bounds, with BF.RESERVE's errors.
fn parse_setting(text: &[u8], name: &str, min: i64, max: i64) -> Result<i64> {
    match text.int() {
        Ok(value) if (min..=max).contains(&value) => Ok(value),
        Ok(_) => Err(format!("ERR {name} must be in the range [{min}, {max}]").into()),
        Err(_) => Err(format!("ERR bad {name}").into()),
    }
}

/// BF.RESERVE key error_rate capacity [EXPANSION expansion] [NONSCALING]
fn reserve(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if args.len() > 7 {
        return Err(Error::arity("bf.reserve"));
    }
    let error_rate = Some(args[2].float().map_err(|_| Error::new("ERR bad error rate"))?)
        .filter(is_error_rate)
        .ok_or(Error::new("ERR error rate must be in the range (0.000000, 1.000000)"))?;
    let capacity = parse_setting(args[3], "capacity", 1, MAX_CAPACITY)?;
    let (key, options) = (args[1], &args[4..]);
    let scales = !options.iter().any(|option| option.is("NONSCALING"));
    let expansion = match options.iter().position(|option| option.is("EXPANSION")) {
        None if scales => Plan::DEFAULT.expansion,
        None => 0,
        Some(at) => {
            let text = options.get(at + 1).ok_or(Error::new("ERR no expansion"))?;
            if !scales && text.int().is_ok_and(|expansion| expansion != 0) {
                return Err(Error::new("Nonscaling filters cannot expand"));
            }
            parse_setting(text, "expansion", 0, MAX_EXPANSION)?
        }
    };
    if cx.modify::<Bloom>(key)?.is_some() {
        return Err(Error::new("ERR item exists"));
    }
    create(cx, key, Plan { capacity, error_rate, expansion })?;
    reply.ok();
    Ok(())
}

fn create(cx: &mut Context, key: &[u8], plan: Plan) -> Result<()> {
    let mut value = Value::empty(<Bloom as crate::types::Type>::KIND);
    value.write::<Bloom>().set_heap(plan.build()?);
    cx.overwrite(key, None, NewValue::take(&mut value), Expiry::Never);
    announce(cx, key);
    Ok(())
}

/// A change to a filter has no keyspace event.
fn announce(cx: &mut Context, key: &[u8]) {
    cx.count_changes(1);
    cx.notify_observers(key);
}

/// Adds `items` to the filter, which is made to `plan` if it is missing. Replies for each item,
/// up to the one that finds the filter full, and counts those replies.
fn add_items(
    cx: &mut Context,
    key: &[u8],
    items: Args,
    plan: Option<Plan>,
    reply: &mut Reply,
) -> Result<usize> {
    let mut key_handle = cx.find(key, LookupMode::Write);
    if key_handle.is_none() {
        create(cx, key, plan.ok_or(NOT_FOUND)?)?;
        key_handle = cx.find(key, LookupMode::Peek);
    }
    let mut writer = cx.writer::<Bloom>(key_handle.ok_or(NOT_FOUND)?)?;
    let filter = writer.heap_mut().ok_or(NOT_FOUND)?;
    let (mut answered, mut has_changed) = (0, false);
    for item in items {
        answered += 1;
        match filter.add(item) {
            Ok(is_new) => {
                has_changed |= is_new;
                reply.boolean(is_new);
            }
            Err(AddError::CannotGrow) => {
                reply.error(&Error::new("ERR problem inserting into filter"))
            }
            Err(AddError::Full) => {
                reply.error(&Error::new("ERR non scaling filter is full"));
                break;
            }
        }
    }
    if has_changed {
        announce(cx, key);
    }
    Ok(answered)
}

fn add_all(
    cx: &mut Context,
    key: &[u8],
    items: Args,
    plan: Option<Plan>,
    reply: &mut Reply,
) -> Result<()> {
    let array = reply.open();
    let answered = add_items(cx, key, items, plan, reply)?;
    reply.close(array, Reply::array, answered);
    Ok(())
}

/// BF.ADD key item
fn add(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    add_items(cx, args[1], &args[2..], Some(Plan::DEFAULT), reply).map(drop)
}

/// BF.MADD key item [item ...]
fn madd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    add_all(cx, args[1], &args[2..], Some(Plan::DEFAULT), reply)
}

/// BF.INSERT key [CAPACITY capacity] [ERROR error] [EXPANSION expansion] [NOCREATE] [NONSCALING]
/// ITEMS item [item ...]
fn insert(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut plan, mut creates, mut scales) = (Plan::DEFAULT, true, true);
    let mut options = Options(&args[2..]);
    let mut next = || options.next().ok_or_else(|| Error::arity("bf.insert"));
    loop {
        // The module tells its options apart by their first letters.
        let option = next()?;
        match [0, 1, 2].map(|at| option.get(at).map_or(0, u8::to_ascii_uppercase)) {
            [b'I', ..] => break,
            [b'E', b'R', _] => {
                let rate = next()?.float().ok().filter(is_error_rate);
                plan.error_rate = rate.ok_or(Error::new("Bad error rate"))?;
            }
            [b'E', ..] => {
                let expansion = next()?.int_between(0, MAX_EXPANSION);
                plan.expansion = expansion.map_err(|_| Error::new("Bad expansion"))?;
            }
            [b'C', ..] => {
                let capacity = next()?.int_between(1, MAX_CAPACITY);
                plan.capacity = capacity.map_err(|_| Error::new("Bad capacity"))?;
            }
            [b'N', _, b'C'] => creates = false,
            [b'N', ..] => scales = false,
            _ => return Err(Error::new("Unknown argument received")),
        }
    }
    if options.rest().is_empty() {
        return Err(Error::arity("bf.insert"));
    }
    let plan = if scales { plan } else { Plan { expansion: 0, ..plan } };
    add_all(cx, args[1], options.rest(), creates.then_some(plan), reply)
}

fn read<'a>(cx: &'a mut Context, key: &[u8]) -> Result<Option<&'a LargeBloom>> {
    Ok(cx.read::<Bloom>(key)?.and_then(|value| value.heap()))
}

/// BF.EXISTS key item
fn exists(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    // A key of another type counts as an empty filter.
    let filter = read(cx, args[1]).unwrap_or(None);
    for item in &args[2..] {
        reply.boolean(filter.is_some_and(|filter| filter.contains(item)));
    }
    Ok(())
}

/// BF.MEXISTS key item [item ...]
fn mexists(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.len() - 2);
    exists(cx, args, reply)
}

/// BF.CARD key
fn card(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(read(cx, args[1])?.map_or(0, LargeBloom::item_count) as i64);
    Ok(())
}

/// BF.INFO key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]
fn info(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if args.len() > 3 {
        return Err(Error::arity("bf.info"));
    }
    let filter = read(cx, args[1])?.ok_or(NOT_FOUND)?;
    let figures = [
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        ("SIZE", "Size", Some(filter.full_bytes() as u64)),
        ("FILTERS", "Number of filters", Some(filter.layers().len() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.item_count())),
        ("EXPANSION", "Expansion rate", filter.expansion().map(u64::from)),
    ];
    let chosen = match args.get(2) {
        None => &figures[..],
        Some(word) => {
            let figure = figures.iter().find(|(keyword, ..)| word.is(keyword));
            std::slice::from_ref(figure.ok_or(Error::new("Invalid information value"))?)
        }
    };
    let has_labels = chosen.len() > 1 || reply.is_resp3();
    if has_labels {
        reply.map(chosen.len())
    } else {
        reply.array(1)
    }
    for &(_, label, value) in chosen {
        if has_labels {
            reply.status(label);
        }
        match value {
            Some(value) => reply.integer(value as i64),
            None => reply.null(),
        }
    }
    Ok(())
}

//! From the shards' effects to the one stream that Redis would have produced.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::db::{Destinations, Effect, Effects, SequenceId};
use crate::resp::encode_command;
use crate::util::number::parse_i64;

/// The effects of one batch's parts, in the order of its commands.
pub fn in_order(parts: &[(u64, Effects)]) -> impl Iterator<Item = Effect<'_>> {
    let mut parts: Vec<_> = parts.iter().map(|(_, effects)| effects.iter().peekable()).collect();
    let head = |(index, part): (usize, &mut std::iter::Peekable<_>)| {
        part.peek().map(|effect: &Effect| Reverse((effect.sequence_id, index)))
    };
    let mut heads: BinaryHeap<_> = parts.iter_mut().enumerate().filter_map(head).collect();
    std::iter::from_fn(move || {
        let mut first = heads.peek_mut()?;
        let part = &mut parts[first.0.1];
        let effect = part.next();
        match part.peek() {
            Some(next) => first.0.0 = next.sequence_id,
            None => drop(PeekMut::pop(first)),
        }
        effect
    })
}

/// Writes effects as commands, with the SELECTs and transactions that they need.
pub struct Encoder {
    pub bytes: Vec<u8>,
    /// `None` if the replicas may disagree on it.
    pub db: Option<u32>,
}

impl Encoder {
    pub fn add_all(&mut self, effects: &Effects) {
        let Some((db, commands)) = effects.as_run() else { return self.add(effects.iter()) };
        self.select(db);
        self.bytes.extend_from_slice(commands);
    }

    pub fn add<'a>(&mut self, effects: impl Iterator<Item = Effect<'a>>) {
        let mut effects = effects
            .filter(|effect| effect.destinations.contains(Destinations::REPLICAS))
            .peekable();
        let mut unit = Vec::new();
        while let Some(first) = effects.next() {
            let sequence_id = first.sequence_id;
            let belongs = |next: &Effect| is_one_unit(sequence_id, next.sequence_id);
            if effects.peek().is_some_and(belongs) {
                unit.clear();
                unit.push(first);
                unit.extend(std::iter::from_fn(|| effects.next_if(belongs)));
                self.add_unit(&unit);
            } else {
                self.add_whole(&first);
            }
        }
    }

    fn add_unit(&mut self, unit: &[Effect]) {
        let commands = unit.chunk_by(is_continued);
        let is_transaction = commands.clone().nth(1).is_some();
        if is_transaction {
            encode_command(&mut self.bytes, &["MULTI"]);
        }
        for pieces in commands {
            match pieces {
                [whole] => self.add_whole(whole),
                _ => self.add_joined(pieces),
            }
        }
        if is_transaction {
            encode_command(&mut self.bytes, &["EXEC"]);
        }
    }

    #[inline]
    fn add_whole(&mut self, effect: &Effect) {
        self.select(effect.db);
        self.bytes.extend_from_slice(effect.command);
    }

    /// Puts a command that was split by key together again.
    fn add_joined(&mut self, pieces: &[Effect]) {
        self.select(pieces[0].db);
        let count = 1 + pieces.iter().map(|piece| Words::of(piece).count - 1).sum::<usize>();
        let mut digits = itoa::Buffer::new();
        for text in [b"*", digits.format(count).as_bytes(), b"\r\n", Words::of(&pieces[0]).name] {
            self.bytes.extend_from_slice(text);
        }
        pieces.iter().for_each(|piece| self.bytes.extend_from_slice(Words::of(piece).rest));
    }

    #[inline]
    fn select(&mut self, db: u32) {
        if self.db.replace(db) != Some(db) {
            encode_command(&mut self.bytes, &["SELECT", itoa::Buffer::new().format(db)]);
        }
    }
}

#[inline]
fn is_one_unit(a: SequenceId, b: SequenceId) -> bool {
    (a.unit, a.wakeup_index) == (b.unit, b.wakeup_index)
        && (a.wakeup_index == 0 || a.operation == b.operation)
}

/// A piece may also have caused a lazy expiry, and the one before it may have had no effect.
fn is_continued(earlier: &Effect, later: &Effect) -> bool {
    later.sequence_id.is_continuation
        && earlier.db == later.db
        && Words::of(earlier).name == Words::of(later).name
}

/// An encoded command, taken apart after its name.
struct Words<'a> {
    count: usize,
    name: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Words<'a> {
    fn of(effect: &Effect<'a>) -> Words<'a> {
        let mut line_ends = effect.command.iter().enumerate().filter(|(_, byte)| **byte == b'\n');
        let mut after = |lines| line_ends.nth(lines).expect("an encoded command").0 + 1;
        let (name_start, name_end) = (after(0), after(1));
        Words {
            count: parse_i64(&effect.command[1..name_start - 2]).expect("an array's length")
                as usize,
            name: &effect.command[name_start..name_end],
            rest: &effect.command[name_end..],
        }
    }
}

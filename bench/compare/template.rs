//! Requests, encoded once. Sending one again only overwrites its digits.
//!
//! | Notation | Gives |
//! |---|---|
//! | `{1000}` | a random number below 1000, padded with zeros to three digits |
//! | `{+1000}` | the next number of a counter, which wraps at 1000 |
//! | `{^1000}` | the same, of a counter that carries on from round to round |
//! | `{=1000}` | the latest number with that limit, again |
//! | `{x32}`, `{%00ff}` | 32 bytes of filler; bytes in hexadecimal |
//! | `A ; B` | two requests |
//! | `A & B` | two commands that count as one request |

use std::sync::atomic::{AtomicU64, Ordering};

static RISING: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
enum Source {
    Random,
    Counter,
    Rising,
    /// The index of an earlier slot.
    Again(usize),
}

struct Slot {
    end: usize,
    digits: usize,
    limit: u64,
    source: Source,
    number: u64,
}

pub struct Template {
    pub bytes: Vec<u8>,
    pub requests: usize,
    pub replies: usize,
    slots: Vec<Slot>,
    random: u64,
    counter: u64,
}

impl Template {
    pub fn new(text: &str, seed: u64) -> Template {
        let (bytes, slots) = Default::default();
        let requests = text.split(" ; ").count();
        let mut template =
            Template { bytes, requests, replies: 0, slots, random: seed, counter: 0 };
        for command in text.split(" ; ").flat_map(|request| request.split(" & ")) {
            template.replies += 1;
            template.bytes.extend(format!("*{}\r\n", command.split_whitespace().count()).bytes());
            command.split_whitespace().for_each(|word| template.add_word(word));
        }
        template
    }

    fn add_word(&mut self, word: &str) {
        let (mut bytes, first_slot) = (Vec::new(), self.slots.len());
        for (index, part) in word.split(['{', '}']).enumerate() {
            match index % 2 {
                0 => bytes.extend(part.bytes()),
                _ => self.add_field(part, &mut bytes),
            }
        }
        self.bytes.extend(format!("${}\r\n", bytes.len()).bytes());
        self.slots[first_slot..].iter_mut().for_each(|slot| slot.end += self.bytes.len());
        self.bytes.extend(bytes.iter().chain(b"\r\n"));
    }

    fn add_field(&mut self, field: &str, word: &mut Vec<u8>) {
        if let Some(hex) = field.strip_prefix('%') {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
            return word.extend((0..hex.len()).step_by(2).map(byte));
        }
        let limit: u64 = field.trim_start_matches(['+', '^', '=', 'x']).parse().expect("a number");
        let source = match field.as_bytes()[0] {
            b'x' => return word.extend((b'a'..=b'z').cycle().take(limit as usize)),
            b'+' => Source::Counter,
            b'^' => Source::Rising,
            b'=' => Source::Again(
                self.slots.iter().rposition(|slot| slot.limit == limit).expect("an earlier number"),
            ),
            _ => Source::Random,
        };
        let digits = (limit - 1).to_string().len();
        word.resize(word.len() + digits, b'0');
        self.slots.push(Slot { end: word.len(), digits, limit, source, number: 0 });
    }

    /// Gives new numbers to each copy of `self.bytes` in `copies`.
    pub fn renumber(&mut self, copies: &mut [u8]) {
        for copy in copies.chunks_exact_mut(self.bytes.len()) {
            for index in 0..self.slots.len() {
                let Slot { end, digits, limit, source, .. } = self.slots[index];
                let number = match source {
                    Source::Again(earlier) => self.slots[earlier].number,
                    Source::Random => (next_random(&mut self.random) * limit) >> 32,
                    Source::Rising => RISING.fetch_add(1, Ordering::Relaxed) % limit,
                    Source::Counter => {
                        self.counter += 1;
                        (self.counter - 1) % limit
                    }
                };
                self.slots[index].number = number;
                let mut rest = number as u32;
                for digit in copy[end - digits..end].iter_mut().rev() {
                    *digit = b'0' + (rest % 10) as u8;
                    rest /= 10;
                }
            }
        }
    }
}

/// 32 random bits: the high half of a linear congruential generator.
pub fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    *state >> 32
}

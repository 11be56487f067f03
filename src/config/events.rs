//! The letters of `notify-keyspace-events`.

use super::syntax::{Outcome, Syntax, Words, one};

bitflags::bitflags! {
    /// Which events are published, and on which kinds of channel. In the order of their letters.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClasses: u32 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const ZSET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const ARRAY = 1 << 10;
        const NEW = 1 << 11;
        const OVERWRITTEN = 1 << 12;
        const TYPE_CHANGED = 1 << 13;
        const KEYSPACE = 1 << 14;
        const KEYEVENT = 1 << 15;
        const KEY_MISS = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;
    }
}

/// The letter of each bit.
const LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";
/// What `A` stands for: `GENERIC` to `ARRAY`.
const A: u32 = EventClasses::NEW.bits() - 1;

pub(super) struct Letters;

impl Syntax<EventClasses> for Letters {
    fn parse(&self, words: &Words, value: &mut EventClasses) -> Outcome {
        let mut bits = 0;
        for letter in one(words)? {
            bits |= match LETTERS.iter().position(|known| known == letter) {
                Some(bit) => 1 << bit,
                None if *letter == b'A' => A,
                None => {
                    return Err(
                        "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into()
                    );
                }
            };
        }
        *value = EventClasses::from_bits_retain(bits);
        Ok(())
    }

    /// Redis leaves `n`, `o` and `c` out after an `A`, so that its CONFIG REWRITE loses them.
    fn show(&self, value: &EventClasses) -> Vec<u8> {
        let (prefix, bits) = match value.bits() {
            bits if bits & A == A => ("A", bits & !A),
            bits => ("", bits),
        };
        let letters = (0..).zip(LETTERS).filter(|(bit, _)| bits >> bit & 1 == 1);
        prefix.bytes().chain(letters.map(|(_, letter)| *letter)).collect()
    }
}

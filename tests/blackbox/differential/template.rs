//! How a command family describes itself to the differential tester.
//!
//! A template is a command line with choices in it:
//!
//! | Notation | Gives |
//! |---|---|
//! | `(NX\|XX)`, `[GET]`, `[EX 5\|PERSIST]` | one of these; one of these or nothing |
//! | `{<key> <value>}`, `{m<0..999>}*300` | 1 to 4 repeats; 1 to 300 |
//! | `<n>` | the number of repeats of the next `{…}`, as in `FIELDS <n> {<field>}` |
//! | `<-5..5>` | an integer, bounds included |
//! | `<key>` | a key of this family (`hash:0` to `hash:4`), now and then another family's |
//! | `<anykey>`, `<same>` | a key of any family; the first key that this template drew |
//! | `<name>` | a class from the family's `classes` or from [`CLASSES`], itself a template |
//! | `'(a b'`, `''`, `'\xff'` | literal text |
//! | `A ; B` | two commands, always sent together and never mutated |
//!
//! Parts with no space between them join into one word: `'('<0..9>`, `f<0..99>`.
//!
//! Replies must not depend on the clock: take lifetimes from `<ttl_s>`, `<ttl_ms>`, `<at_s>` and
//! `<at_ms>`, which are either past or hours away.

pub use super::compare::Rule;
use crate::support::Value;

pub struct Family {
    /// Also the prefix of its keys.
    pub name: &'static str,
    pub commands: &'static [Template],
    pub classes: &'static [(&'static str, &'static str)],
    /// Run at the start of each episode that the family takes part in.
    pub setup: &'static [Template],
    /// A name that TYPE gives, and the commands that read all of such a `<key>`.
    pub inspect: (&'static str, &'static [Template]),
    /// Commands that are never sent, because they meet a bug in Redis.
    pub avoid: fn(&[Vec<u8>]) -> bool,
    /// Given a command, Redis's reply and ours: a difference that `docs/compatibility.md` lists and
    /// that no template can steer round. It ends the episode, and is counted.
    pub diverges: fn(&[Vec<u8>], &Value, &Value) -> bool,
}

impl Family {
    pub const EMPTY: Family = Family {
        name: "",
        commands: &[],
        classes: &[],
        setup: &[],
        inspect: ("", &[]),
        avoid: |_| false,
        diverges: |_, _, _| false,
    };
}

pub const CLASSES: &[(&str, &str)] = &[
    ("value", "a|b|hello|<0..9>|<int>|<float>|<odd>|<long>"),
    ("odd", r"''|'two words'|'\x00\xff\r\n'|007|-0|+1|' 1'|'1 '|1e3|0x10"),
    ("long", "<w16><w16><w16>|<w16><w16><w16><w16>[x]|<w16><w16><w16><w16><w16><w16><w16>"),
    ("w16", "abcdefghijklmnop|0123456789012345|aaaaaaaaaaaaaaaa"),
    ("int", "<-9..9>|<-9..9>|<-300..300>|<-70000..70000>|<edge>"),
    ("edge", "9223372036854775807|-9223372036854775808|9223372036854775806|2147483648|-2147483649"),
    (
        "float",
        "<-9..9>|<-9..9>.5|0.<0..999>|<-999..999>.<0..99>|<1..9>e<-20..20>|<1..9>.25|inf|-inf",
    ),
    ("index", "<-3..3>|<-12..12>|0|-1"),
    ("count", "<0..3>|<1..12>"),
    ("db", "0|0|1"),
    ("pattern", r"*|*|*<0..4>|*'[0-2]'|*'[^1]'|?*a*|s*|'\\*'|''"),
    ("ttl_s", "<100000..900000000>|<100000..900000000>|<100000..900000000>|<-1..0>"),
    ("ttl_ms", "<100000000..900000000000>|<100000000..900000000000>|<-1..0>"),
    ("at_s", "400000000<0..3>|400000000<0..3>|400000000<0..3>|<-1..1>"),
    ("at_ms", "400000000<0..3>(000|499|500)|400000000<0..3>000|<-1..1>"),
    ("expiry", "EX <ttl_s>|PX <ttl_ms>|EXAT <at_s>|PXAT <at_ms>"),
];

#[derive(Clone, Copy)]
pub struct Template {
    pub text: &'static str,
    pub rule: Rule,
    pub weight: u32,
    pub mutate: bool,
    pub place: Place,
}

/// Where a command may be sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Anywhere,
    Unwrapped,
    Wrapped,
}

pub const fn exact(text: &'static str) -> Template {
    Template { text, rule: Rule::Exact, weight: 10, mutate: true, place: Place::Anywhere }
}

/// The elements may come in any order.
pub const fn unordered(text: &'static str) -> Template {
    via(text, Value::sorted)
}

/// Field-value pairs, which may come in any order.
pub const fn pairs(text: &'static str) -> Template {
    via(text, super::compare::sorted_pairs)
}

/// Only types and lengths must agree.
pub const fn shape(text: &'static str) -> Template {
    via(text, super::compare::shape)
}

/// Both must succeed, or fail alike.
pub const fn outcome(text: &'static str) -> Template {
    via(text, |_| Value::Null)
}

/// Integers that are times may be `tolerance` apart.
pub const fn near(text: &'static str, tolerance: u64) -> Template {
    Template { rule: Rule::Near(tolerance), ..exact(text) }
}

/// Replies other than errors are compared after passing through `normalise`.
pub const fn via(text: &'static str, normalise: fn(Value) -> Value) -> Template {
    Template { rule: Rule::Via(normalise), ..exact(text) }
}

impl Template {
    /// How often it is drawn; the default is 10.
    pub const fn weight(self, weight: u32) -> Template {
        Template { weight, ..self }
    }

    /// Never mutated: for commands that a stray argument would make block or act at random.
    pub const fn verbatim(self) -> Template {
        Template { mutate: false, ..self }
    }

    /// Never put inside MULTI or EVAL by the tester.
    pub const fn unwrapped(self) -> Template {
        Template { place: Place::Unwrapped, ..self }
    }

    /// Only sent inside MULTI or EVAL, where it cannot block.
    pub const fn wrapped(self) -> Template {
        Template { place: Place::Wrapped, ..self }
    }
}

//! Redis's key specifications, which locate the keys among a command's arguments.

use crate::resp::{Arg, Args};
use crate::util::number::parse_i64;

bitflags::bitflags! {
    /// In the order in which COMMAND INFO lists them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyFlags: u16 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        const VARIABLE_FLAGS = 1 << 10;
    }
}

#[derive(Clone, Copy)]
pub struct KeySpec {
    pub flags: KeyFlags,
    pub begin: BeginSearch,
    pub find: FindKeys,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BeginSearch {
    Index(usize),
    /// After `keyword`, which is searched for from index `from`. If that is negative, the search
    /// runs backwards from the end.
    Keyword {
        keyword: &'static str,
        from: isize,
    },
    Unknown,
}

/// Indexes are relative to the one that [`BeginSearch`] found.
#[derive(Clone, Copy, PartialEq)]
pub enum FindKeys {
    /// A negative `last` counts from the end of the first `1 / limit` of the remaining arguments.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    Counted {
        count_at: usize,
        first: usize,
        step: usize,
    },
    Unknown,
}

impl KeySpec {
    /// Returns the indexes of the keys, or `None` if `args` are too few.
    #[inline]
    pub fn visit_indexes(&self, args: Args) -> Option<std::iter::StepBy<std::ops::Range<usize>>> {
        let none = Some((0..0).step_by(1));
        let begin = match self.begin {
            BeginSearch::Index(index) => index,
            BeginSearch::Keyword { keyword, from } => {
                let is_keyword = |&at: &usize| args[at].is(keyword);
                let found = match usize::try_from(from) {
                    Ok(from) => (from..args.len() - 1).find(is_keyword),
                    Err(_) => (1..=args.len().saturating_add_signed(from)).rev().find(is_keyword),
                };
                let Some(found) = found else { return none };
                found + 1
            }
            BeginSearch::Unknown => return none,
        };
        let (first, end, step) = match self.find {
            FindKeys::Range { last: last @ 0.., step, .. } => {
                (begin, begin + last as usize + 1, step)
            }
            FindKeys::Range { last, step, limit } => {
                let end = begin + args.len().checked_sub(begin)? / limit.max(1);
                (begin, end.checked_add_signed(last + 1)?, step)
            }
            FindKeys::Counted { count_at, first, step } => {
                let count = usize::try_from(parse_i64(args.get(begin + count_at)?)?).ok()?;
                (begin + first, count.checked_mul(step)?.checked_add(begin + first)?, step)
            }
            FindKeys::Unknown => return none,
        };
        (end <= args.len()).then(|| (first..end).step_by(step))
    }
}

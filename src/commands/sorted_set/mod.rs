//! Sorted-set commands: their declarations, and what their handlers share.

mod algebra;
mod edit;
mod lookup;
mod pop;
mod range;

pub(super) use edit::{AddOptions, add};

use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event};
use crate::resp::{Args, Reply};
use crate::types::sorted_set::{Entry, Limits, SortedSet};
use crate::types::table::Reach;
use crate::types::{Object, Type, ValueRef};

pub fn commands() -> Vec<Command> {
    [edit::commands, lookup::commands, range::commands, pop::commands, algebra::commands]
        .iter()
        .flat_map(|declare| declare())
        .collect()
}

pub(super) const fn event(name: &'static str) -> Event {
    Event(EventClasses::ZSET, name)
}

pub(super) fn limits(cx: &Context) -> Limits {
    let config = cx.config();
    Limits {
        max_entries: config.zset_max_listpack_entries,
        max_member_bytes: config.zset_max_listpack_value,
    }
}

/// For a command whose arguments end with members, one in every `STEP`.
pub(super) fn prefetch_members<const STEP: usize>(object: &Object, args: Args, lock_scope: Reach) {
    const MAX_MEMBERS: usize = 16;
    if let Object::SortedSet(_) = object {
        let set = SortedSet::reader(ValueRef::Object(object));
        let members = args[2..].iter().rev().step_by(STEP);
        members.take(MAX_MEMBERS).for_each(|member| set.prefetch(member, lock_scope));
    }
}

/// Announces that `count` members have gone, and deletes the key if none is `left`.
fn announce_removal(cx: &mut Context, key: &[u8], event: Event, count: usize, left: usize) {
    if count > 0 {
        cx.count_changes(count - 1);
        cx.mark_modified(key, event);
        if left == 0 {
            cx.delete_if_empty(key);
        }
    }
}

/// How a reply lists entries.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Members,
    /// Members and scores by turns.
    Flat,
    /// An array for each member and its score.
    Pairs,
}

impl Listing {
    fn new(with_scores: bool, reply: &Reply) -> Listing {
        match (with_scores, reply.is_resp3()) {
            (false, _) => Listing::Members,
            (true, false) => Listing::Flat,
            (true, true) => Listing::Pairs,
        }
    }

    #[inline]
    fn begin(self, count: usize, reply: &mut Reply) {
        reply.array(if self == Listing::Flat { count * 2 } else { count });
    }

    #[inline]
    fn write(self, entry: Entry, reply: &mut Reply) {
        if self == Listing::Pairs {
            reply.array(2);
        }
        reply.bulk(entry.member);
        if self != Listing::Members {
            reply.double(entry.score);
        }
    }
}

#[inline]
fn reply_score(score: Option<f64>, reply: &mut Reply) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

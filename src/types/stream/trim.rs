//! Removing a stream's oldest entries, with the results that Redis's nodes would give.

use super::{Entry, LargeStream, StreamId};

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(u64),
    MinId(StreamId),
}

/// What deleting an entry does about the groups that refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// KEEPREF: it stays in their pending lists.
    #[default]
    Keep,
    /// DELREF: it leaves their pending lists.
    Delete,
    /// ACKED: it is not deleted until all have read and acknowledged it.
    Respect,
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// Whether to stop at a node that cannot go whole.
    pub is_approximate: bool,
    /// The most entries to remove; zero for no limit.
    pub limit: u64,
    pub references: References,
}

#[derive(Clone, Copy, Default)]
pub struct Trimmed {
    pub count: u64,
    /// No entry above this was removed, and none up to it that could go was left.
    pub through_id: StreamId,
}

impl LargeStream {
    pub fn trim(&mut self, trim: Trim) -> Trimmed {
        let (mut trimmed, mut at) = (Trimmed::default(), 0);
        let mut start = StreamId::MIN;
        while let Some(&node) = self.log.nodes().get(at) {
            let len = u64::from(node.len);
            let is_all_excess = match trim.threshold {
                Threshold::MaxLen(max_len) if self.log.len() <= max_len => break,
                Threshold::MaxLen(max_len) => self.log.len() - len >= max_len,
                Threshold::MinId(min_id) => node.last_id < min_id,
            };
            if trim.limit > 0 && trimmed.count + len > trim.limit {
                break;
            }
            if trim.references == References::Keep && is_all_excess {
                self.log.discard_first_node();
                trimmed = Trimmed { count: trimmed.count + len, through_id: node.last_id };
                continue;
            }
            if trim.references == References::Keep && trim.is_approximate {
                break;
            }
            self.trim_entries(trim, start, node.last_id, &mut trimmed);
            if !is_all_excess {
                break;
            }
            at += usize::from(!self.log.nodes.remove_if_empty(at));
            start = node.last_id.successor().unwrap_or(StreamId::MAX);
        }
        trimmed
    }

    /// Trims from `start` to `end`, one entry at a time.
    fn trim_entries(
        &mut self,
        trim: Trim,
        mut start: StreamId,
        end: StreamId,
        trimmed: &mut Trimmed,
    ) {
        let respects = trim.references == References::Respect;
        loop {
            let mut id = self.log.first_id();
            if id < start || respects {
                let may_go = |entry: &Entry| !(respects && self.groups.need(entry.id));
                let Some(entry) = self.log.range(start..=end).find(may_go) else { return };
                id = entry.id;
            }
            let is_excess = match trim.threshold {
                Threshold::MaxLen(max_len) => self.log.len() > max_len,
                Threshold::MinId(min_id) => id < min_id,
            };
            if !is_excess || id > end || self.log.is_empty() {
                return;
            }
            if trim.references == References::Delete {
                self.groups.acknowledge(id);
            }
            self.log.discard(id);
            *trimmed = Trimmed { count: trimmed.count + 1, through_id: id };
            let Some(next) = id.successor() else { return };
            start = next;
        }
    }
}

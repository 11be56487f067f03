//! Where saved data stand in the stream, so that a restart needs no full sync.

use super::State;
use super::history::{History, parse_id, random_id};
use crate::db::{AuxFields, Context};

const ID: &str = "repl-id";
const OFFSET: &str = "repl-offset";
pub const DB: &str = "repl-stream-db";

impl State {
    pub(super) fn write_checkpoint(&self, notes: &mut AuxFields) {
        let History { id, offset, db, backlog: Some(_), .. } = &self.history else { return };
        if self.faults.reason.is_some() {
            return;
        }
        notes.extend(
            [(DB, db.to_string()), (ID, id.clone()), (OFFSET, offset.to_string())]
                .map(|(name, value)| (name.into(), value)),
        );
    }

    pub(super) fn open_checkpoint(&mut self, cx: &Context, notes: &AuxFields) {
        let number =
            |name, end: u64| notes.get(name)?.parse().ok().filter(|&number: &u64| number < end);
        let id = notes.get(ID).and_then(|id| parse_id(id.as_bytes()));
        let (Some(id), Some(offset), Some(db)) =
            (id, number(OFFSET, 1 << 62), number(DB, cx.config().databases as u64))
        else {
            return;
        };
        self.history = History::starting_at(id, offset, db as u32);
        (self.last_needed_ms, self.last_write_offset) = (cx.now_ms, offset);
        if self.link.is_none() {
            // Replicas may have had more under the old id than was saved.
            self.history.branch(random_id());
        }
    }
}

//! Where Redis would have cut this stream into listpack nodes.
//!
//! Trimming with `~` removes whole nodes, so clients can see the cuts. They are only counted here;
//! entries are stored in chunks that suit the allocator.

use std::collections::VecDeque;

use super::StreamId;
use crate::types::list::EMPTY_LISTPACK_BYTES;
use crate::types::murmur::murmur64a;
use crate::types::{Element, directory};

/// Redis refuses an entry larger than this, and ends a node before it.
pub const MAX_ENTRY_BYTES: usize = 1 << 30;

/// `stream-node-max-bytes` and `stream-node-max-entries`; zero is no limit.
#[derive(Clone, Copy)]
pub struct Limits {
    pub node_max_bytes: usize,
    pub node_max_entries: usize,
}

#[derive(Clone, Copy)]
pub struct Node {
    /// The last ID added to it, which may have been deleted since.
    pub last_id: StreamId,
    /// Entries not deleted. Trimming can leave a node with none.
    pub len: u32,
    /// Entries ever added.
    added: u32,
    first_id: StreamId,
    /// The listpack's size, apart from its two counts.
    listpack_bytes: u32,
    /// Stands for the first entry's field names, which entries with the same ones leave out.
    names_hash: u32,
}

#[derive(Clone, Default)]
pub(super) struct Nodes {
    pub list: VecDeque<Node>,
    /// Whether the next entry may go in the last node.
    is_open: bool,
}

#[inline]
fn names_hash(fields: &[Element]) -> u32 {
    let fold = |hash: u64, name: &Element| match *name {
        Element::Text(text) => murmur64a(text, hash),
        Element::Integer(value) => murmur64a(&value.to_le_bytes(), !hash),
    };
    fields.iter().step_by(2).fold(1, fold) as u32
}

fn integer_bytes(value: impl Into<u64>) -> usize {
    Element::Integer(value.into() as i64).listpack_bytes()
}

fn alternate_bytes(elements: &[Element]) -> usize {
    elements.iter().step_by(2).map(|element| element.listpack_bytes()).sum()
}

fn text_len(element: &Element) -> usize {
    match *element {
        Element::Text(text) => text.len(),
        Element::Integer(value) => {
            value.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 1 + usize::from(value < 0)
        }
    }
}

impl Node {
    #[inline]
    fn has_room(&self, fields: &[Element], limits: Limits) -> bool {
        let max_bytes = match limits.node_max_bytes {
            0 => MAX_ENTRY_BYTES,
            bytes => bytes.min(MAX_ENTRY_BYTES),
        };
        let counts = integer_bytes(self.len) + integer_bytes(self.added - self.len);
        self.listpack_bytes as usize + counts + fields.iter().map(text_len).sum::<usize>()
            < max_bytes
            && (limits.node_max_entries == 0 || (self.added as usize) < limits.node_max_entries)
    }

    #[inline]
    fn append(&mut self, id: StreamId, fields: &[Element]) {
        let pairs = fields.len() as u64 / 2;
        // Flags, the ID's two differences, the values, and a closing count of all the pieces.
        let mut bytes = 2
            + integer_bytes(id.ms.wrapping_sub(self.first_id.ms))
            + integer_bytes(id.seq.wrapping_sub(self.first_id.seq))
            + alternate_bytes(&fields[1..]);
        bytes += if names_hash(fields) == self.names_hash {
            integer_bytes(pairs + 3)
        } else {
            integer_bytes(pairs) + alternate_bytes(fields) + integer_bytes(2 * pairs + 4)
        };
        self.listpack_bytes = self.listpack_bytes.saturating_add(bytes as u32);
        (self.last_id, self.len, self.added) = (id, self.len + 1, self.added + 1);
    }
}

impl Nodes {
    pub const EMPTY: Nodes = Nodes { list: VecDeque::new(), is_open: false };

    pub fn heap_bytes(&self) -> usize {
        directory::heap_bytes(&self.list)
    }

    #[inline]
    pub fn append(&mut self, id: StreamId, fields: &[Element], limits: Limits) {
        match self.list.back_mut() {
            Some(node) if self.is_open && node.has_room(fields, limits) => node.append(id, fields),
            _ => self.start(id, fields),
        }
    }

    pub fn end_node(&mut self) {
        self.is_open = false;
    }

    /// Counts the deletion of an entry, and tells which node had it.
    pub fn delete(&mut self, id: StreamId) -> usize {
        let is_oldest = id <= self.list[0].last_id;
        let at = if is_oldest { 0 } else { self.list.partition_point(|node| node.last_id < id) };
        self.list[at].len -= 1;
        at
    }

    /// Tells whether it was empty.
    pub fn remove_if_empty(&mut self, at: usize) -> bool {
        let is_empty = self.list[at].len == 0;
        if is_empty {
            self.remove(at);
        }
        is_empty
    }

    pub fn remove(&mut self, at: usize) {
        self.list.remove(at);
        directory::release_room(&mut self.list);
    }

    #[cold]
    fn start(&mut self, id: StreamId, fields: &[Element]) {
        let header_bytes = EMPTY_LISTPACK_BYTES
            + integer_bytes(fields.len() as u64 / 2)
            + alternate_bytes(fields)
            + integer_bytes(0_u64);
        let (listpack_bytes, names_hash) = (header_bytes as u32, names_hash(fields));
        let mut node =
            Node { last_id: id, len: 0, added: 0, first_id: id, listpack_bytes, names_hash };
        node.append(id, fields);
        directory::make_room(&mut self.list);
        self.list.push_back(node);
        self.is_open = true;
    }
}

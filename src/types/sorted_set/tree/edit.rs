//! Changes to the tree. A node that overflows splits; one that dwindles joins a neighbour with
//! room. The last node takes a freed node's number, so the pages stay dense and shrink.

use std::mem;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Spot, Tree};
use crate::types::sorted_set::block::{Block, Entry};
use crate::types::sorted_set::index::{Pair, hash_of};
use crate::types::sorted_set::node::{Bound, Branch, Child, Leaf};

type Hashes = SmallVec<[u32; Leaf::MAX_ENTRIES + 1]>;

impl Tree {
    /// Builds full leaves from distinct entries that are already in order.
    pub fn from_sorted(entries: &[Entry]) -> Self {
        let mut tree = Tree::with_capacity(entries.len());
        let (mut leaf, mut start) = (0, 0);
        while start < entries.len() {
            if start > 0 {
                leaf = tree.add_leaf(leaf, Bound::between(entries[start - 1], entries[start]));
            }
            let (mut end, mut bytes) = (start, 0);
            while end < entries.len().min(start + Leaf::MAX_ENTRIES) && bytes < Leaf::MAX_BYTES {
                bytes += entries[end].stored_bytes();
                end += 1;
            }
            tree.splice(leaf, 0..0, bytes, (end - start) as i32, |mut out| {
                for entry in &entries[start..end] {
                    entry.write(out.split_off_mut(..entry.stored_bytes()).expect("measured above"));
                }
            });
            for hash in tree.hashes(tree.leaves[leaf].block()) {
                tree.index.insert(Pair { hash, leaf });
            }
            start = end;
        }
        tree
    }

    /// Adds an entry whose member is absent.
    pub fn insert(&mut self, entry: Entry) {
        let leaf = self.leaf_for(&|bound| !entry.precedes(bound));
        self.index.insert(Pair { hash: hash_of(entry.member), leaf });
        let (index, offset) = self.leaves[leaf].block().seek(|other| other.precedes(&entry));
        self.splice(leaf, offset..offset, entry.stored_bytes(), 1, |out| entry.write(out));
        if self.leaves[leaf].load() > Leaf::MAX_BYTES && self.leaves[leaf].count > 1 {
            self.split_leaf(leaf, index);
        }
    }

    pub fn remove(&mut self, Spot { hash, leaf, found }: Spot) {
        self.index.remove(Pair { hash, leaf });
        self.splice(leaf, found.bytes, 0, -1, |_| {});
        self.settle_leaf(leaf);
    }

    pub fn remove_ranks(&mut self, mut ranks: Range<usize>) {
        while !ranks.is_empty() {
            let (branch, at, index) = self.descend(ranks.start);
            let Child { id: leaf, count } = branch.children[at];
            let count = ranks.len().min(count as usize - index);
            let block = self.leaves[leaf].block();
            let bytes = block.clone().span(index..index + count);
            for hash in self.hashes(Block(&block.0[bytes.clone()])) {
                self.index.remove(Pair { hash, leaf });
            }
            self.splice(leaf, bytes, 0, -(count as i32), |_| {});
            self.settle_leaf(leaf);
            ranks.end -= count;
        }
    }

    /// Replaces `range` of a leaf with `len` bytes, gaining `change` entries. The index is the
    /// caller's to update.
    #[inline]
    fn splice(
        &mut self,
        mut id: u32,
        range: Range<usize>,
        len: usize,
        change: i32,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let leaf = &mut self.leaves[id];
        self.owned_bytes -= leaf.heap_bytes();
        fill(leaf.splice(range, len));
        self.owned_bytes += leaf.heap_bytes();
        leaf.count = leaf.count.wrapping_add_signed(change);
        self.len = self.len.wrapping_add_signed(change as isize);
        let mut parent = leaf.parent;
        loop {
            let branch = &mut self.branches[parent];
            let at = branch.position(id).0;
            branch.children[at].count = branch.children[at].count.wrapping_add_signed(change);
            if parent == self.root {
                return;
            }
            (id, parent) = (parent, branch.parent);
        }
    }

    /// The members' hashes, with their index slots on the way to the cache.
    fn hashes(&self, block: Block) -> Hashes {
        block
            .map(|entry| hash_of(entry.member))
            .inspect(|&hash| self.index.prefetch(hash))
            .collect()
    }

    /// Moves the entries from `index` on of one leaf to `offset` in another.
    fn move_entries(&mut self, from: u32, index: usize, to: u32, offset: usize) {
        let block = self.leaves[from].block();
        let moved = block.clone().after(index);
        let range = block.0.len() - moved.0.len()..block.0.len();
        let (hashes, bytes) = (self.hashes(moved.clone()), moved.0.to_vec());
        let count = hashes.len() as i32;
        self.splice(from, range, 0, -count, |_| {});
        self.splice(to, offset..offset, bytes.len(), count, |out| out.copy_from_slice(&bytes));
        hashes.into_iter().for_each(|hash| self.index.relink(Pair { hash, leaf: from }, to));
    }

    fn split_leaf(&mut self, leaf: u32, newest: usize) {
        // Scores that only rise or only fall, as in a queue, leave full leaves behind them. The
        // first leaf keeps a few entries, or a push and a pop by turns would split and free it.
        let count = self.leaves[leaf].count as usize;
        let kept = match self.entries_before(leaf) + newest {
            0 => count.div_ceil(8),
            rank if rank == self.len - 1 => count - 1,
            _ => count / 2,
        };
        let mut entries = self.leaves[leaf].block().after(kept - 1);
        let (left, right) = entries.next().zip(entries.next()).expect("both halves have entries");
        let sibling = self.add_leaf(leaf, Bound::between(left, right));
        self.move_entries(leaf, kept, sibling, 0);
    }

    /// Adds an empty leaf to the right of `left`.
    fn add_leaf(&mut self, left: u32, bound: Bound) -> u32 {
        self.owned_bytes += bound.member.len();
        let id = self.leaves.push(Leaf::default());
        self.add_child(self.leaves[left].parent, left, Child { id, count: 0 }, bound);
        id
    }

    /// Adds a child to the right of `left`, from whose count it takes its own.
    fn add_child(&mut self, id: u32, left: u32, child: Child, bound: Bound) {
        let branch = &mut self.branches[id];
        let (at, level) = (branch.position(left).0, branch.level);
        branch.children[at].count -= child.count;
        branch.insert(at + 1, child, bound);
        self.set_parent(child.id, level, id);
        if self.branches[id].children.len() <= Branch::MAX_CHILDREN {
            return;
        }
        if id == self.root {
            let count = self.branches[id].count();
            self.root = self.branches.push(Branch::above(Child { id, count }, level + 1));
            self.branches[id].parent = self.root;
        }
        let (right, bound) = self.branches[id].split_off(Branch::MAX_CHILDREN.div_ceil(2));
        let right = Child { count: right.count(), id: self.branches.push(right) };
        self.adopt_children(right.id);
        self.add_child(self.branches[id].parent, id, right, bound);
    }

    /// Tidies up after a removal from a leaf.
    fn settle_leaf(&mut self, id: u32) {
        let leaf = &self.leaves[id];
        if leaf.load() >= Leaf::MAX_BYTES / 4 || self.leaves.len() == 1 {
            return;
        }
        let parent = leaf.parent;
        let branch = &self.branches[parent];
        let mut at = branch.position(id).0;
        if leaf.count > 0 {
            let load = |child: Child| self.leaves[child.id].load();
            let Some(left) = joinable(branch, at, load, Leaf::MAX_BYTES) else { return };
            let (to, from) = (branch.children[left].id, branch.children[left + 1].id);
            self.move_entries(from, 0, to, self.leaves[to].block().0.len());
            at = left + 1;
        }
        let emptied = self.branches[parent].children[at].id;
        self.owned_bytes -= self.branches[parent].remove(at).member.len();
        self.free_leaf(emptied);
        self.settle_branch(parent);
    }

    /// Tidies up after a branch has lost a child.
    fn settle_branch(&mut self, id: u32) {
        let Branch { ref children, parent, level, .. } = self.branches[id];
        if id == self.root {
            if let ([only], 1..) = (&children[..], level) {
                self.root = only.id;
                self.free_branch(id);
                self.settle_branch(self.root);
            }
            return;
        }
        let above = &self.branches[parent];
        let at = above.position(id).0;
        let load = |child: Child| self.branches[child.id].children.len();
        let emptied = if children.is_empty() {
            self.owned_bytes -= self.branches[parent].remove(at).member.len();
            id
        } else if children.len() < Branch::MAX_CHILDREN / 4
            && let Some(left) = joinable(above, at, load, Branch::MAX_CHILDREN)
        {
            self.join_branches(parent, left)
        } else {
            return;
        };
        let renumbered = self.free_branch(emptied);
        self.settle_branch(if parent == renumbered { emptied } else { parent });
    }

    /// Moves everything from the child after `at` into that at `at`, and returns the emptied one.
    fn join_branches(&mut self, parent: u32, at: usize) -> u32 {
        let above = &mut self.branches[parent];
        let (left, right) = (above.children[at].id, above.children[at + 1]);
        above.children[at].count += right.count;
        let bound = above.remove(at + 1);
        let branch = mem::take(&mut self.branches[right.id]);
        self.branches[left].append(branch, bound);
        self.adopt_children(left);
        right.id
    }

    fn free_leaf(&mut self, id: u32) {
        self.owned_bytes -= self.leaves[id].heap_bytes();
        let last = self.leaves.pop();
        let last_id = self.leaves.len() as u32;
        if last_id != id {
            for hash in self.hashes(last.block()) {
                self.index.relink(Pair { hash, leaf: last_id }, id);
            }
            self.renumber_child(last.parent, last_id, id);
            self.leaves[id] = last;
        }
    }

    /// Returns the former number of the branch that now has `id`.
    fn free_branch(&mut self, id: u32) -> u32 {
        let last = self.branches.pop();
        let last_id = self.branches.len() as u32;
        if last_id != id {
            if last_id == self.root {
                self.root = id;
            } else {
                self.renumber_child(last.parent, last_id, id);
            }
            self.branches[id] = last;
            self.adopt_children(id);
        }
        last_id
    }

    fn renumber_child(&mut self, parent: u32, old: u32, new: u32) {
        let branch = &mut self.branches[parent];
        let at = branch.position(old).0;
        branch.children[at].id = new;
    }

    fn adopt_children(&mut self, id: u32) {
        for at in 0..self.branches[id].children.len() {
            self.set_parent(self.branches[id].children[at].id, self.branches[id].level, id);
        }
    }

    fn set_parent(&mut self, child: u32, parent_level: u32, parent: u32) {
        match parent_level {
            0 => self.leaves[child].parent = parent,
            _ => self.branches[child].parent = parent,
        }
    }
}

/// The left one of two neighbours, the child `at` among them, that would fit in one with room left.
fn joinable(
    branch: &Branch,
    at: usize,
    load: impl Fn(Child) -> usize,
    max: usize,
) -> Option<usize> {
    (at.saturating_sub(1)..(at + 1).min(branch.children.len() - 1))
        .find(|&left| load(branch.children[left]) + load(branch.children[left + 1]) <= max / 4 * 3)
}

//! The large form: a B+tree that counts its entries, and an index from member to leaf.
//!
//! Each member is stored once, beside its score and its neighbours in order. Nodes know their
//! parents, so a rank is summed on the way up from the leaf without comparing a key.

mod edit;

use super::block::{Block, Entry, Found};
use super::index::{MemberIndex, hash_of};
use super::node::{Branch, Child, Leaf};
use crate::types::paged_vec::PagedVec;
use crate::types::table::Reach;

#[derive(Clone)]
pub struct Tree {
    /// Only the sole leaf of an empty tree is empty.
    leaves: PagedVec<Leaf, 64>,
    branches: PagedVec<Branch, 16>,
    index: MemberIndex,
    root: u32,
    len: usize,
    /// Bytes in the leaves' buffers and the bounds' members.
    owned_bytes: usize,
}

/// Where a member is. Valid until the tree changes.
pub struct Spot {
    hash: u32,
    leaf: u32,
    pub found: Found,
}

impl Tree {
    fn with_capacity(entries: usize) -> Self {
        let (mut leaves, mut branches) = (PagedVec::default(), PagedVec::default());
        let root =
            branches.push(Branch::above(Child { id: leaves.push(Leaf::default()), count: 0 }, 0));
        let index = MemberIndex::with_capacity(entries);
        Tree { leaves, branches, index, root, len: 0, owned_bytes: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn defragment(&mut self, mut part: usize) -> Option<usize> {
        let nodes =
            self.leaves.defragment(&mut part).or_else(|| self.branches.defragment(&mut part));
        nodes.or_else(|| self.index.defragment(part))
    }

    pub fn heap_bytes(&self) -> usize {
        // Branches are taken to be two thirds full.
        let child_bytes =
            (self.leaves.len() + self.branches.len()) * Branch::BYTES_PER_CHILD * 3 / 2;
        let page_bytes = self.leaves.heap_bytes() + self.branches.heap_bytes();
        size_of::<Tree>() + child_bytes + page_bytes + self.owned_bytes + self.index.heap_bytes()
    }

    /// All entries, once they have dwindled to one leaf.
    pub fn sole_block(&self) -> Option<Block<'_>> {
        (self.leaves.len() == 1).then(|| self.leaves[0].block())
    }

    #[inline]
    pub fn prefetch(&self, member: &[u8], lock_scope: Reach) {
        let hash = hash_of(member);
        match lock_scope {
            Reach::Index => self.index.prefetch(hash),
            Reach::Record => {
                if let Some(leaf) = self.index.find(hash, Some) {
                    self.leaves[leaf].prefetch();
                }
            }
        }
    }

    #[inline]
    pub fn locate(&self, member: &[u8]) -> Option<Spot> {
        let hash = hash_of(member);
        self.index.find(hash, |leaf| {
            self.leaves[leaf].prefetch();
            Some(Spot { hash, leaf, found: self.leaves[leaf].block().locate(member)? })
        })
    }

    #[inline]
    pub fn rank(&self, spot: &Spot) -> usize {
        self.entries_before(spot.leaf) + spot.found.index
    }

    /// How many entries satisfy `before`, which must hold for a prefix of all possible entries.
    #[inline]
    pub fn count_while(&self, before: impl Fn(&Entry) -> bool) -> usize {
        let leaf = self.leaf_for(&before);
        self.entries_before(leaf) + self.leaves[leaf].block().seek(before).0
    }

    /// The leaf that holds `rank`, and the index of `rank` within it.
    /// `read_on` is -1 or 1 if the caller will want the previous or the next leaf too, else 0.
    #[inline]
    pub fn block_at(&self, rank: usize, read_on: isize) -> (Block<'_>, usize) {
        let (branch, at, index) = self.descend(rank);
        let leaf = &self.leaves[branch.children[at].id];
        leaf.prefetch();
        if read_on != 0
            && let Some(next) = branch.children.get(at.wrapping_add_signed(read_on))
        {
            self.leaves[next.id].prefetch();
        }
        (leaf.block(), index)
    }

    /// Visits about `count` entries in hash order, and returns the next cursor.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Entry<'a>)) -> u64 {
        let (mut pairs, next) = self.index.scan(cursor, count);
        pairs.sort_unstable_by_key(|pair| pair.leaf);
        pairs.iter().for_each(|pair| self.leaves[pair.leaf].prefetch());
        for pairs in pairs.chunk_by(|a, b| a.leaf == b.leaf) {
            let leaf = &self.leaves[pairs[0].leaf];
            let requested = |hash| pairs.iter().any(|pair| pair.hash == hash);
            let entries = leaf.block().filter(|entry| requested(hash_of(entry.member)));
            entries.take(pairs.len()).for_each(&mut visit);
        }
        next
    }

    /// The branch above the leaf that holds `rank`, the leaf's position, and the index within it.
    #[inline]
    fn descend(&self, mut rank: usize) -> (&Branch, usize, usize) {
        let mut branch = &self.branches[self.root];
        loop {
            let mut at = 0;
            while rank >= branch.children[at].count as usize {
                rank -= branch.children[at].count as usize;
                at += 1;
            }
            if branch.level == 0 {
                return (branch, at, rank);
            }
            branch = &self.branches[branch.children[at].id];
        }
    }

    #[inline]
    fn leaf_for(&self, before: &impl Fn(&Entry) -> bool) -> u32 {
        let mut branch = &self.branches[self.root];
        loop {
            let id = branch.children[branch.search(before)].id;
            if branch.level == 0 {
                self.leaves[id].prefetch();
                return id;
            }
            branch = &self.branches[id];
        }
    }

    #[inline]
    fn entries_before(&self, leaf: u32) -> usize {
        let (mut id, mut parent, mut total) = (leaf, self.leaves[leaf].parent, 0);
        loop {
            let branch = &self.branches[parent];
            total += branch.position(id).1;
            if parent == self.root {
                return total;
            }
            (id, parent) = (parent, branch.parent);
        }
    }
}

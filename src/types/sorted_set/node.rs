//! The leaves and branches of the tree. They name each other by their place in its [`Pages`].
//!
//! [`Pages`]: super::pages::Pages

use std::mem;
use std::ops::Range;

use super::block::{Block, Entry};
use crate::util::memory::{prefetch, size_class};

#[derive(Clone, Default)]
pub struct Leaf {
    buffer: Box<[u8]>,
    used_bytes: usize,
    pub count: u32,
    pub parent: u32,
}

impl Leaf {
    pub const MAX_ENTRIES: usize = 32;
    pub const MAX_BYTES: usize = 4096;

    #[inline]
    pub fn block(&self) -> Block<'_> {
        Block(&self.buffer[..self.used_bytes])
    }

    pub fn heap_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// How full the leaf is, by entries or by bytes: over [`Self::MAX_BYTES`], it must split.
    pub fn load(&self) -> usize {
        self.used_bytes.max(self.count as usize * (Self::MAX_BYTES / Self::MAX_ENTRIES))
    }

    /// Entries can only be read one after another, so their cache lines are requested together.
    #[inline]
    pub fn prefetch(&self) {
        self.buffer[..self.used_bytes.min(1024)].iter().step_by(64).for_each(prefetch);
    }

    /// Replaces `range` with `len` bytes for the caller to fill.
    pub fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let used_bytes = self.used_bytes - range.len() + len;
        if used_bytes > self.buffer.len() {
            self.reallocate(used_bytes);
        }
        self.buffer.copy_within(range.end..self.used_bytes, range.start + len);
        self.used_bytes = used_bytes;
        if used_bytes + 64 < self.buffer.len() / 3 * 2 {
            self.reallocate(used_bytes);
        }
        &mut self.buffer[range.start..range.start + len]
    }

    fn reallocate(&mut self, needed_bytes: usize) {
        let bytes = size_class(needed_bytes.max(64));
        let mut buffer = mem::take(&mut self.buffer).into_vec();
        buffer.reserve_exact(bytes.saturating_sub(buffer.len()));
        buffer.resize(bytes, 0);
        self.buffer = buffer.into();
    }
}

/// A node under a branch, with the number of entries in it.
#[derive(Clone, Copy)]
pub struct Child {
    pub id: u32,
    pub count: u32,
}

/// A key above every entry to its left, and not above any to its right.
#[derive(Clone, Default)]
pub struct Bound {
    pub score: f64,
    pub member: Box<[u8]>,
}

impl Bound {
    /// Keeps only as much of the member as tells the two apart: none, unless the scores tie.
    pub fn between(left: Entry, right: Entry) -> Self {
        let shared = || left.member.iter().zip(right.member).take_while(|(a, b)| a == b).count();
        let len = if left.score < right.score { 0 } else { shared() + 1 };
        Bound { score: right.score, member: right.member[..len].into() }
    }
}

/// Children and their lower bounds, in columns so that a search reads few cache lines.
/// The first bound is blank: the branch's own, in its parent, stands for it.
#[derive(Clone, Default)]
pub struct Branch {
    pub children: Vec<Child>,
    scores: Vec<f64>,
    members: Vec<Box<[u8]>>,
    pub parent: u32,
    /// Zero when the children are leaves.
    pub level: u32,
}

impl Branch {
    pub const MAX_CHILDREN: usize = 63;
    pub const BYTES_PER_CHILD: usize = size_of::<Child>() + size_of::<Bound>();

    pub fn above(child: Child, level: u32) -> Self {
        let mut branch = Branch { level, ..Branch::default() };
        branch.insert(0, child, Bound::default());
        branch
    }

    /// The position of the child `id`, and the number of entries before it.
    #[inline]
    pub fn position(&self, id: u32) -> (usize, usize) {
        let (mut at, mut before) = (0, 0);
        while self.children[at].id != id {
            before += self.children[at].count as usize;
            at += 1;
        }
        (at, before)
    }

    /// The position of the last child whose bound satisfies `before`.
    #[inline]
    pub fn search(&self, before: &impl Fn(&Entry) -> bool) -> usize {
        let (mut at, mut left) = (0, self.scores.len());
        while left > 1 {
            let middle = at + left / 2;
            let bound = Entry { member: &self.members[middle], score: self.scores[middle] };
            at = std::hint::select_unpredictable(before(&bound), middle, at);
            left -= left / 2;
        }
        at
    }

    pub fn insert(&mut self, at: usize, child: Child, bound: Bound) {
        self.children.insert(at, child);
        self.scores.insert(at, bound.score);
        self.members.insert(at, bound.member);
    }

    /// Removes a child, and returns the bound that is no longer needed.
    pub fn remove(&mut self, at: usize) -> Bound {
        self.children.remove(at);
        let at = at.max(1).min(self.children.len());
        Bound { score: self.scores.remove(at), member: self.members.remove(at) }
    }

    /// Moves the children from `at` on to a new branch, and returns that with its bound.
    pub fn split_off(&mut self, at: usize) -> (Branch, Bound) {
        let mut right = Branch {
            children: self.children.split_off(at),
            scores: self.scores.split_off(at),
            members: self.members.split_off(at),
            ..*self
        };
        let bound = Bound { score: right.scores[0], member: mem::take(&mut right.members[0]) };
        (right, bound)
    }

    /// Undoes [`Self::split_off`].
    pub fn append(&mut self, mut right: Branch, bound: Bound) {
        (right.scores[0], right.members[0]) = (bound.score, bound.member);
        self.children.extend(right.children);
        self.scores.extend(right.scores);
        self.members.extend(right.members);
    }

    pub fn count(&self) -> u32 {
        self.children.iter().map(|child| child.count).sum()
    }
}

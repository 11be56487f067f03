//! Which bucket a hash belongs to, by spiral storage.
//!
//! A hash gives a *point*. The points are halved again and again into a binary tree, whose *nodes*
//! are numbered from 1 by rows; a table of `n` buckets uses nodes `n..2n`, and grows by splitting
//! node `n`. Low points are twice as likely as high ones, so the bucket that splits next is the
//! fullest, and the mix of bucket sizes is the same at every `n`. With even odds all buckets would
//! pass through the allocator's size classes together, and leave each one's slabs nearly empty.

/// Points are below this.
pub const POINTS: u64 = 1 << 32;

/// A parabola close to `2^x - 1`, of the hash's low half.
#[inline]
pub fn point_of(hash: u64) -> u64 {
    let even = hash % POINTS;
    (2 * even + even * even / POINTS) / 3
}

#[inline]
pub fn node_at(point: u64, bucket_count: usize) -> usize {
    let child = ((POINTS | point) >> (POINTS.ilog2() - 1 - bucket_count.ilog2())) as usize;
    child >> usize::from(child >= 2 * bucket_count)
}

/// A left child keeps its parent's bucket; the right child of node `n` gets bucket `n`.
#[inline]
pub fn bucket_of(node: usize) -> usize {
    node >> node.trailing_zeros() >> 1
}

/// How many points a node covers, starting at a multiple of that.
pub fn width_of(node: usize) -> u64 {
    POINTS >> node.ilog2()
}

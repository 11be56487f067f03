//! A set of shard indexes, as a 64-bit mask.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(pub u64);

impl ShardSet {
    pub const NONE: ShardSet = ShardSet(0);

    pub fn all(shard_count: usize) -> Self {
        ShardSet(u64::MAX >> (64 - shard_count))
    }

    #[inline]
    pub fn of(shard: usize) -> Self {
        ShardSet(1 << shard)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn includes(self, other: ShardSet) -> bool {
        self.0 & other.0 == other.0
    }

    #[inline]
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    /// Returns the shard, if the set has exactly one.
    #[inline]
    pub fn only(self) -> Option<usize> {
        self.0.is_power_of_two().then(|| self.first())
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let non_empty = |bits: u64| (bits != 0).then_some(bits);
        std::iter::successors(non_empty(self.0), move |bits| non_empty(bits & (bits - 1)))
            .map(|bits| ShardSet(bits).first())
    }
}

impl std::ops::BitOrAssign for ShardSet {
    #[inline]
    fn bitor_assign(&mut self, other: ShardSet) {
        self.0 |= other.0;
    }
}

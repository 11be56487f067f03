//! Lists. A short one is a header and one run of elements in the key's entry; a long one is a
//! [`LargeList`]. Which it is has nothing to do with the encoding that Redis would name, which is
//! tracked beside it.

mod chunk;
mod large;
mod run;
#[cfg(test)]
mod tests;

use std::collections::vec_deque;
use std::ops::Range;

use chunk::Chunk;
pub use large::LargeList;
use run::{Gap, Run, Tally};

use super::{Describe, Element, Kind, Object, Type, ValueRef, ValueSlot};

/// Every edit of a packed list moves its bytes, so it stays well below the keyspace's limit.
const MAX_PACKED_RUN_BYTES: usize = 2048;
/// Two bytes of count, then 15 bits of listpack size and the quicklist flag.
const HEADER_BYTES: usize = 4;
const QUICKLIST_FLAG: u32 = 1 << 31;
const EMPTY_PACKED: [u8; HEADER_BYTES + 1] = [0; _];
pub(super) const EMPTY_LISTPACK_BYTES: usize = 7;

pub struct List;

impl Type for List {
    const KIND: Kind = Kind::List;
    type Reader<'a> = ListReader<'a>;
    type Writer<C: ValueSlot> = ListWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> ListReader<'_> {
        ListReader(match stored {
            ValueRef::Packed([]) => Form::Packed(&EMPTY_PACKED),
            ValueRef::Packed(bytes) => Form::Packed(bytes),
            ValueRef::Object(Object::List(list)) => Form::HeapValue(list),
            ValueRef::Object(_) => unreachable!("the key holds a list"),
        })
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> ListWriter<C> {
        ListWriter(cell)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Head,
    Tail,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// `list-max-listpack-size`: a count of elements, or -1 to -5 for 4 to 64 KB.
    pub max_listpack_size: i64,
}

impl Limits {
    /// Whether Redis would keep `tally` in a listpack whose limit was divided by `divisor`.
    #[inline]
    fn allow(self, tally: Tally, divisor: usize) -> bool {
        let bytes = tally.listpack_bytes + EMPTY_LISTPACK_BYTES;
        match usize::try_from(self.max_listpack_size) {
            Ok(count) => tally.count <= count.max(1) / divisor && bytes <= 8192,
            Err(_) => bytes <= (2048 << self.max_listpack_size.unsigned_abs().min(5)) / divisor,
        }
    }
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Packed(&'a [u8]),
    HeapValue(&'a LargeList),
}

#[derive(Clone, Copy)]
pub struct ListReader<'a>(Form<'a>);

impl<'a> ListReader<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.header().0.count
    }

    /// Every element, from head to tail.
    pub fn iter(&self) -> Walk<'a> {
        self.walk(End::Head, 0)
    }

    /// The elements in order from the end `from`, without the first `skip`.
    #[inline]
    pub fn walk(&self, from: End, skip: usize) -> Walk<'a> {
        let len = self.len();
        if skip >= len {
            return Walk::over(&[0]);
        }
        let index = if from == End::Head { skip } else { len - 1 - skip };
        let (run, index, count, rest) = match self.0 {
            Form::Packed(bytes) => (&bytes[HEADER_BYTES..], index, len, Default::default()),
            Form::HeapValue(list) => {
                let (at, index) = list.locate(index);
                let rest = if from == End::Head { at + 1..list.chunks.len() } else { 0..at };
                let chunk = &list.chunks[at];
                (chunk.bytes(), index, chunk.tally().count, list.chunks.range(rest))
            }
        };
        let gap = Gap::before(run, index + usize::from(from == End::Tail), count);
        Walk { run, gap, from, rest }
    }

    /// The tally, and whether Redis would hold a quicklist.
    #[inline]
    fn header(&self) -> (Tally, bool) {
        match self.0 {
            Form::HeapValue(list) => (list.tally, list.is_quicklist),
            Form::Packed(bytes) => {
                let word = u32::from_le_bytes(*bytes.first_chunk().expect("a list has a header"));
                let listpack_bytes = (word >> 16 & 0x7fff) as usize;
                (Tally { count: word as u16 as usize, listpack_bytes }, word >= QUICKLIST_FLAG)
            }
        }
    }
}

impl Default for ListReader<'_> {
    fn default() -> Self {
        ListReader(Form::Packed(&EMPTY_PACKED))
    }
}

impl Describe for ListReader<'_> {
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        if self.header().1 { "quicklist" } else { "listpack" }
    }
}

#[derive(Clone)]
pub struct Walk<'a> {
    run: &'a [u8],
    gap: Gap,
    from: End,
    rest: vec_deque::Iter<'a, Chunk>,
}

impl<'a> Walk<'a> {
    fn over(run: &'a [u8]) -> Self {
        Walk { run, gap: Gap::at_end(run, End::Head), from: End::Head, rest: Default::default() }
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        loop {
            if let Some(element) = self.gap.step(self.run, self.from) {
                return Some(element);
            }
            let chunk =
                if self.from == End::Head { self.rest.next() } else { self.rest.next_back() };
            self.run = chunk?.bytes();
            self.gap = Gap::at_end(self.run, self.from);
        }
    }
}

pub struct ListWriter<C>(C);

impl<C: ValueSlot> ListWriter<C> {
    #[inline]
    pub fn read(&self) -> ListReader<'_> {
        List::reader(self.0.value_ref())
    }

    /// Pushes each of `texts` in turn, and returns the new length.
    #[inline]
    pub fn push<'t>(
        &mut self,
        end: End,
        texts: impl Iterator<Item = &'t [u8]> + Clone,
        limits: Limits,
    ) -> usize {
        let len = self.prepare_for(texts.clone(), limits);
        let elements = texts.map(Element::new);
        match self.large() {
            Some(list) => elements.for_each(|element| list.push(end, element)),
            None => elements.for_each(|element| self.packed().push(end, element)),
        }
        len
    }

    /// Makes `text` the element at `index`, which is at most the length.
    pub fn insert(&mut self, index: usize, text: &[u8], limits: Limits) {
        if index == self.read().len() {
            self.push(End::Tail, [text].into_iter(), limits);
        } else {
            self.put(index, text, false, limits);
        }
    }

    /// Overwrites the element at `index`, which exists.
    pub fn set(&mut self, index: usize, text: &[u8], limits: Limits) {
        self.put(index, text, true, limits);
        self.settle(limits);
    }

    /// Removes `count` elements, no more than there are.
    #[inline]
    pub fn remove(&mut self, end: End, count: usize, limits: Limits) {
        if count > 0 {
            match self.large() {
                Some(list) => list.remove(end, count),
                None => self.packed().remove(end, count),
            }
        }
        self.settle(limits);
    }

    /// Removes up to `limit` copies of `text`, those nearest to `from`, and counts them.
    pub fn remove_matches(
        &mut self,
        from: End,
        text: &[u8],
        limit: usize,
        limits: Limits,
    ) -> usize {
        let unwanted = Element::new(text);
        let removed = match self.large() {
            Some(list) => list.remove_matches(from, unwanted, limit),
            None => self.packed().remove_matches(from, unwanted, limit),
        };
        if removed > 0 {
            self.settle(limits);
        }
        removed
    }

    /// Takes the encoding that adding `text` would, as Redis does before it finds that it cannot.
    pub fn allow_for(&mut self, text: &[u8], limits: Limits) {
        if !limits.allow(self.read().header().0 + Tally::of_bare(text), 1) {
            self.set_quicklist(true);
        }
    }

    fn put(&mut self, index: usize, text: &[u8], overwrite: bool, limits: Limits) {
        self.prepare_for([text].into_iter(), limits);
        match self.large() {
            Some(list) => list.put(index, Element::new(text), overwrite),
            None => self.packed().put(index, Element::new(text), overwrite),
        }
    }

    /// Takes the form and the encoding that adding `texts` calls for. Returns the length to come.
    #[inline]
    fn prepare_for<'t>(&mut self, texts: impl Iterator<Item = &'t [u8]>, limits: Limits) -> usize {
        let added = texts.fold(Tally::default(), |sum, text| sum + Tally::of_bare(text));
        let reader = self.read();
        let (tally, was_quicklist) = reader.header();
        let is_quicklist = was_quicklist || !limits.allow(tally + added, 1);
        if let Form::Packed(bytes) = reader.0
            && bytes.len() + added.listpack_bytes + added.count > MAX_PACKED_RUN_BYTES
        {
            let list = LargeList::from_run(&bytes[HEADER_BYTES..], tally, is_quicklist);
            self.0.set_object(Object::List(list));
        } else if is_quicklist != was_quicklist {
            self.set_quicklist(true);
        }
        tally.count + added.count
    }

    /// Takes the form and the encoding of a list that has shrunk.
    #[inline]
    fn settle(&mut self, limits: Limits) {
        let reader = self.read();
        let (tally, was_quicklist) = reader.header();
        let is_quicklist = was_quicklist && !limits.allow(tally, 2);
        if let Form::HeapValue(_) = reader.0
            && tally.listpack_bytes <= MAX_PACKED_RUN_BYTES / 4
        {
            self.pack(tally, is_quicklist);
        } else if is_quicklist != was_quicklist {
            self.set_quicklist(false);
        }
    }

    #[cold]
    fn pack(&mut self, tally: Tally, is_quicklist: bool) {
        let mut run = Chunk::empty(tally.listpack_bytes, End::Tail, 0);
        self.read().iter().for_each(|element| run.push(End::Tail, element));
        self.0.set_packed(&[&header(tally, is_quicklist), run.bytes()].concat());
    }

    fn set_quicklist(&mut self, is_quicklist: bool) {
        match self.large() {
            Some(list) => list.is_quicklist = is_quicklist,
            None => {
                let mut packed = self.packed();
                packed.is_quicklist = is_quicklist;
                packed.splice(0..0, 0, packed.tally);
            }
        }
    }

    #[inline]
    fn large(&mut self) -> Option<&mut LargeList> {
        match self.0.object_mut() {
            Some(Object::List(list)) => Some(list),
            _ => None,
        }
    }

    #[inline]
    fn packed(&mut self) -> Packed<'_, C> {
        if let ValueRef::Packed([]) = self.0.value_ref() {
            self.0.set_packed(&EMPTY_PACKED);
        }
        let (tally, is_quicklist) = self.read().header();
        Packed { cell: &mut self.0, tally, is_quicklist }
    }
}

#[inline]
fn header(tally: Tally, is_quicklist: bool) -> [u8; HEADER_BYTES] {
    let flag = if is_quicklist { QUICKLIST_FLAG } else { 0 };
    (flag | (tally.listpack_bytes as u32) << 16 | tally.count as u32).to_le_bytes()
}

/// The run of a packed list.
struct Packed<'a, C> {
    cell: &'a mut C,
    tally: Tally,
    is_quicklist: bool,
}

impl<C: ValueSlot> Run for Packed<'_, C> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        let ValueRef::Packed(bytes) = self.cell.value_ref() else {
            unreachable!("the list is packed")
        };
        &bytes[HEADER_BYTES..]
    }

    #[inline]
    fn tally(&self) -> Tally {
        self.tally
    }

    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize, tally: Tally) -> &mut [u8] {
        self.tally = tally;
        let header = header(tally, self.is_quicklist);
        self.cell.splice(0..HEADER_BYTES, HEADER_BYTES).copy_from_slice(&header);
        self.cell.splice(range.start + HEADER_BYTES..range.end + HEADER_BYTES, len)
    }
}

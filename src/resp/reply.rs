//! Writing replies. Handlers name RESP3's shapes; RESP2's stand-ins are chosen here.

use std::io::IoSlice;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;

use super::{Error, SharedBytes, SharedSlice};
use crate::util::allocator::cost;
use crate::util::number::DoubleText;

/// Below this, copying is cheaper than another piece in a vectored write.
const MIN_SHARED_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// Encoded replies: one command's, a shard's for a batch, or a connection's unsent ones.
#[derive(Default)]
pub struct Reply {
    pub protocol: Protocol,
    bytes: Vec<u8>,
    /// Each goes in front of the byte at its offset.
    shared: Vec<(usize, SharedSlice)>,
    /// The length of `shared`, and of what was dropped at `max_len`.
    shared_len: usize,
    /// Past this length, strings are counted but not stored.
    max_len: Option<NonZero<usize>>,
}

/// A place between two replies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    bytes: usize,
    shared: usize,
}

impl Mark {
    /// The place `count` plain bytes further on.
    pub fn advanced(self, count: usize) -> Mark {
        Mark { bytes: self.bytes + count, ..self }
    }
}

/// An array, set or map whose length is not known yet. Close inner ones first.
#[must_use]
pub struct OpenAggregate(Mark);

const MAX_FRAMING_BYTES: usize = 24;
const OPEN_HEADER: &[u8] = b"*0\r\n";

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Reply { protocol, ..Reply::default() }
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    pub fn error(&mut self, error: &Error) {
        self.line(b'-', error.text());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(value) => self.count(value),
            Err(_) => long_header(&mut self.bytes, b':', value),
        }
    }

    /// An integer reply of a length, or of a `bool` through `usize::from`.
    #[inline]
    pub fn count(&mut self, count: usize) {
        header(&mut self.bytes, b':', count);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if self.try_reserve(bytes.len()) {
            write_bulk(&mut self.bytes, bytes);
        }
    }

    /// Makes room for a string of `len` bytes and its framing, unless that would pass `max_len`.
    #[inline(always)]
    fn try_reserve(&mut self, len: usize) -> bool {
        self.bytes.capacity() - self.bytes.len() >= len + MAX_FRAMING_BYTES || self.try_grow(len)
    }

    #[cold]
    fn try_grow(&mut self, len: usize) -> bool {
        let fits = self.max_len.is_none_or(|max_len| self.len() + len < max_len.get());
        if fits {
            self.bytes.reserve(len + MAX_FRAMING_BYTES);
        } else {
            self.shared_len += len;
        }
        fits
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    pub fn bulk_integer(&mut self, value: i64) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    pub fn bulk_shared(&mut self, bytes: &SharedSlice) {
        header(&mut self.bytes, b'$', bytes.len());
        self.share(bytes.clone());
        self.raw(b"\r\n");
    }

    /// An array of bulk strings.
    pub fn bulks(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        self.double_text(DoubleText::new(value).as_bytes());
    }

    /// A double that the caller has formatted.
    #[inline]
    pub fn double_text(&mut self, text: &[u8]) {
        if self.is_resp3() { self.line(b',', text) } else { self.bulk(text) }
    }

    /// RESP3's boolean; 1 or 0 in RESP2.
    pub fn boolean(&mut self, value: bool) {
        match (self.is_resp3(), value) {
            (true, true) => self.raw(b"#t\r\n"),
            (true, false) => self.raw(b"#f\r\n"),
            (false, _) => self.count(usize::from(value)),
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.is_resp3() { self.line(b'(', digits) } else { self.bulk(digits) }
    }

    /// Text for people, in a three-letter `format` such as `txt`.
    pub fn verbatim(&mut self, format: &[u8; 3], text: impl AsRef<[u8]>) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        header(&mut self.bytes, b'=', text.as_ref().len() + 4);
        for piece in [format, &b":"[..], text.as_ref(), b"\r\n"] {
            self.raw(piece);
        }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        header(&mut self.bytes, b'*', len);
    }

    #[inline]
    pub fn set(&mut self, len: usize) {
        if self.is_resp3() { header(&mut self.bytes, b'~', len) } else { self.array(len) }
    }

    #[inline]
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { header(&mut self.bytes, b'%', pairs) } else { self.array(pairs * 2) }
    }

    #[inline]
    pub fn push(&mut self, len: usize) {
        if self.is_resp3() { header(&mut self.bytes, b'>', len) } else { self.array(len) }
    }

    #[inline]
    pub fn open(&mut self) -> OpenAggregate {
        let start = self.mark();
        self.raw(OPEN_HEADER);
        OpenAggregate(start)
    }

    /// Gives `open` its header: `reply.close(open, Reply::array, len)`.
    pub fn close(&mut self, open: OpenAggregate, shape: fn(&mut Reply, usize), len: usize) {
        let (start, end) = (open.0.bytes, self.bytes.len());
        shape(self, len);
        let header = smallvec::SmallVec::<[u8; 24]>::from_slice(&self.bytes[end..]);
        let growth = header.len() - OPEN_HEADER.len();
        if growth > 0 {
            self.bytes.copy_within(start + OPEN_HEADER.len()..end, start + header.len());
            self.shared[open.0.shared..].iter_mut().for_each(|(at, _)| *at += growth);
        }
        self.bytes[start..start + header.len()].copy_from_slice(&header);
        self.bytes.truncate(end + growth);
    }

    /// Bytes that are RESP already.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn raw_shared(&mut self, bytes: &SharedBytes) {
        if bytes.len() < MIN_SHARED_BYTES {
            return self.raw(bytes);
        }
        self.share(Arc::clone(bytes).into());
    }

    fn share(&mut self, bytes: SharedSlice) {
        self.shared_len += bytes.len();
        self.shared.push((self.bytes.len(), bytes));
    }

    /// A user's line break inside a one-line reply would forge a second reply.
    fn line(&mut self, prefix: u8, text: &[u8]) {
        if !self.try_reserve(text.len()) {
            return;
        }
        self.bytes.push(prefix);
        self.bytes.extend(text.iter().map(|&b| if b == b'\r' || b == b'\n' { b' ' } else { b }));
        self.raw(b"\r\n");
    }
}

/// Moving encoded replies about.
impl Reply {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Stops storing strings once `allowed_bytes` more have been written. From then on the contents
    /// are invalid, and [`Reply::has_reached_limit`] says so.
    #[inline]
    pub fn limit_growth(&mut self, allowed_bytes: Option<usize>) {
        self.max_len =
            allowed_bytes.and_then(|bytes| NonZero::new(self.len().saturating_add(bytes.max(1))));
    }

    #[inline]
    pub fn has_reached_limit(&self) -> bool {
        self.max_len.is_some_and(|max_len| self.len() >= max_len.get())
    }

    /// Truncates to `mark` a reply that has reached its limit, which makes it valid again.
    #[cold]
    pub fn discard_overflow(&mut self, mark: Mark) {
        self.truncate(mark);
        self.shared_len = self.shared.iter().map(|(_, bytes)| bytes.len()).sum();
    }

    /// The length of the shared bytes.
    pub fn shared_len(&self) -> usize {
        self.shared_len
    }

    /// Its length without the shared bytes.
    pub fn plain_len(&self) -> usize {
        self.bytes.len()
    }

    /// Bytes allocated for this alone.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// All that it keeps allocated, shared or not.
    pub fn heap_bytes(&self) -> usize {
        let piece = |(_, bytes): &(usize, SharedSlice)| {
            cost(bytes.capacity()) + cost(size_of::<(usize, usize, Vec<u8>)>())
        };
        let list = cost(self.shared.capacity() * size_of::<(usize, SharedSlice)>());
        let all = cost(self.capacity()) + list + self.shared.iter().map(piece).sum::<isize>();
        all as usize
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), shared: self.shared.len() }
    }

    pub fn truncate(&mut self, mark: Mark) {
        self.bytes.truncate(mark.bytes);
        self.shared_len -= self.shared.drain(mark.shared..).map(|(_, b)| b.len()).sum::<usize>();
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.shared.clear();
        self.shared_len = 0;
    }

    /// The bytes between two marks, leaving out shared ones.
    #[inline]
    pub fn plain_bytes(&self, range: Range<Mark>) -> &[u8] {
        &self.bytes[range.start.bytes..range.end.bytes]
    }

    #[inline]
    pub fn append_range(&mut self, other: &Reply, range: Range<Mark>) {
        if range.start.shared != range.end.shared {
            for (at, bytes) in &other.shared[range.start.shared..range.end.shared] {
                self.shared.push((self.bytes.len() + at - range.start.bytes, bytes.clone()));
                self.shared_len += bytes.len();
            }
        }
        self.raw(other.plain_bytes(range));
    }

    pub fn append(&mut self, other: &Reply) {
        self.append_range(other, Mark::default()..other.mark());
    }

    /// Everything as one slice, copying shared bytes in if there are any.
    pub fn contiguous(&mut self) -> &[u8] {
        if !self.shared.is_empty() {
            let mut whole = Vec::with_capacity(self.len());
            self.pieces(0).for_each(|piece| whole.extend_from_slice(&piece));
            *self = Reply { bytes: whole, ..Reply::new(self.protocol) };
        }
        &self.bytes
    }

    /// Everything as one slice, if that takes no copying.
    #[inline]
    pub fn as_single_slice(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.bytes)
    }

    /// What follows the first `skip` bytes, for a vectored write.
    pub fn pieces(&self, mut skip: usize) -> impl Iterator<Item = IoSlice<'_>> {
        let last = self.shared.last().map_or(0, |(at, _)| *at);
        let mut from = 0;
        self.shared
            .iter()
            .flat_map(move |(at, shared)| {
                [&self.bytes[std::mem::replace(&mut from, *at)..*at], &**shared]
            })
            .chain([&self.bytes[last..]])
            .filter_map(move |piece| {
                let rest = &piece[skip.min(piece.len())..];
                skip = skip.saturating_sub(piece.len());
                (!rest.is_empty()).then(|| IoSlice::new(rest))
            })
    }
}

/// Appends a command as a client would send it.
#[inline]
pub fn encode_command(out: &mut Vec<u8>, args: &[impl AsRef<[u8]>]) {
    header(out, b'*', args.len());
    for arg in args {
        out.reserve(arg.as_ref().len() + MAX_FRAMING_BYTES);
        write_bulk(out, arg.as_ref());
    }
}

#[inline]
fn write_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// Writes of a fixed size compile to a store or two, where a slice would call `memcpy`.
#[inline]
fn header(out: &mut Vec<u8>, prefix: u8, n: usize) {
    let digit = |place: usize| b'0' + (n / place % 10) as u8;
    match n {
        0..10 => out.extend_from_slice(&[prefix, digit(1), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[prefix, digit(10), digit(1), b'\r', b'\n']),
        _ => long_header(out, prefix, n),
    }
}

fn long_header(out: &mut Vec<u8>, prefix: u8, n: impl itoa::Integer) {
    out.push(prefix);
    out.extend_from_slice(itoa::Buffer::new().format(n).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_bytes_keep_their_place_when_a_header_grows_or_a_range_moves() {
        let big = Arc::new(vec![b'x'; 5000]);
        let mut reply = Reply::default();
        reply.ok();
        let start = reply.mark();
        let open = reply.open();
        reply.bulk_shared(&Arc::clone(&big).into());
        reply.close(open, Reply::array, 100);
        let mut copy = Reply::default();
        copy.integer(-7);
        copy.append_range(&reply, start..reply.mark());
        let expected = [b":-7\r\n*100\r\n$5000\r\n", &big[..], b"\r\n"].concat();
        for skip in [0, 3, 30, expected.len() - 1] {
            let sent: Vec<u8> = copy.pieces(skip).flat_map(|piece| piece.to_vec()).collect();
            assert_eq!(sent, expected[skip..]);
        }
        assert_eq!(copy.contiguous(), expected);
    }

    #[test]
    fn an_error_stays_on_one_line() {
        let mut reply = Reply::default();
        reply.error(&Error::join(&[b"ERR a\r\n+OK"]));
        assert_eq!(reply.contiguous(), b"-ERR a  +OK\r\n");
    }
}

//! The stream as this server knows it: its name, its length, and its last bytes.
//!
//! Offsets count bytes, so an offset is how much of the stream someone has.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::resp::SharedBytes;
use crate::util::background;

/// Smaller pieces are gathered into chunks of about this size.
const CHUNK_BYTES: usize = 16 << 10;
const MIN_SHARED_BYTES: usize = 4 << 10;
/// A chunk is cut only to free more than this.
const MIN_CUT_BYTES: usize = 64 << 10;
/// More than this are freed off the calling thread.
const MAX_FREED_CHUNKS: usize = 64;

pub const ID_LEN: usize = 40;

pub fn random_id() -> String {
    hex::encode(std::array::from_fn::<_, { ID_LEN / 2 }, _>(|_| fastrand::u8(..)))
}

pub fn parse_id(text: &[u8]) -> Option<String> {
    let is_id = text.len() == ID_LEN && text.iter().all(u8::is_ascii_alphanumeric);
    is_id.then(|| String::from_utf8_lossy(text).into_owned())
}

pub struct History {
    pub id: String,
    /// The stream that this one branched from, and the offset up to which the two agree.
    pub former: Option<(String, u64)>,
    pub offset: u64,
    /// The database that is selected at `offset`.
    pub db: u32,
    /// Without one, writes are not counted, and no one may be told `id`.
    pub backlog: Option<Backlog>,
}

impl Default for History {
    fn default() -> Self {
        History { id: random_id(), former: None, offset: 0, db: 0, backlog: None }
    }
}

impl History {
    pub fn starting_at(id: String, offset: u64, db: u32) -> History {
        History { id, former: None, offset, db, backlog: Some(Backlog::default()) }
    }

    /// Goes on under another name.
    pub fn branch(&mut self, id: String) {
        self.former = Some((std::mem::replace(&mut self.id, id), self.offset));
    }

    /// Makes sure that no one resumes from anything earlier.
    pub fn disown(&mut self) {
        (self.id, self.former) = (random_id(), None);
    }

    pub fn append(&mut self, bytes: &SharedBytes) {
        if let Some(backlog) = &mut self.backlog {
            backlog.push(bytes);
            self.offset += bytes.len() as u64;
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| backlog.len)
    }

    /// What someone lacks who has `offset` bytes of the stream `id`, if all of that is here.
    pub fn after(&self, id: &[u8], offset: u64) -> Option<Vec<SharedBytes>> {
        let is = |ours: &str| id.eq_ignore_ascii_case(ours.as_bytes());
        let agrees =
            is(&self.id) || self.former.as_ref().is_some_and(|(id, end)| is(id) && offset <= *end);
        self.since(offset).filter(|_| agrees)
    }

    pub fn since(&self, offset: u64) -> Option<Vec<SharedBytes>> {
        self.backlog.as_ref()?.last(usize::try_from(self.offset.checked_sub(offset)?).ok()?)
    }
}

/// Large pieces are shared with the replicas' output.
#[derive(Default)]
pub struct Backlog {
    chunks: VecDeque<SharedBytes>,
    tail: Vec<u8>,
    len: usize,
}

impl Backlog {
    fn push(&mut self, bytes: &SharedBytes) {
        self.len += bytes.len();
        if bytes.len() >= MIN_SHARED_BYTES || self.tail.len() + bytes.len() > CHUNK_BYTES {
            self.seal();
        }
        if bytes.len() >= MIN_SHARED_BYTES {
            self.chunks.push_back(Arc::clone(bytes));
        } else {
            self.tail.extend_from_slice(bytes);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.len + self.tail.capacity() - self.tail.len()
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(Arc::new(self.tail.clone()));
            self.tail.clear();
        }
    }

    /// Leaves at least `keep_bytes`, and not much more.
    pub fn trim(&mut self, keep_bytes: usize) {
        let (before, mut count) = (self.len, 0);
        while let Some(chunk) =
            self.chunks.get(count).filter(|it| self.len - it.len() >= keep_bytes)
        {
            self.len -= chunk.len();
            count += 1;
        }
        if count > MAX_FREED_CHUNKS {
            background::discard(
                before - self.len,
                0,
                self.chunks.drain(..count).collect::<Vec<_>>(),
            );
        } else {
            self.chunks.drain(..count);
        }
        // The copy is smaller than what it frees.
        let surplus = self.len.saturating_sub(keep_bytes);
        if let Some(first) =
            self.chunks.front_mut().filter(|_| surplus > keep_bytes.max(MIN_CUT_BYTES))
        {
            *first = Arc::new(first[surplus..].to_vec());
            self.len = keep_bytes;
        }
    }

    fn last(&self, mut bytes: usize) -> Option<Vec<SharedBytes>> {
        let (tail, mut pieces) = (Arc::new(self.tail.clone()), Vec::new());
        let mut chunks = self.chunks.iter().chain([&tail]);
        while bytes > 0 {
            let chunk = chunks.next_back()?;
            pieces.push(match chunk.len().checked_sub(bytes) {
                Some(start @ 1..) => Arc::new(chunk[start..].to_vec()),
                _ => Arc::clone(chunk),
            });
            bytes = bytes.saturating_sub(chunk.len());
        }
        pieces.reverse();
        Some(pieces)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(pieces: Vec<SharedBytes>) -> Vec<u8> {
        pieces.iter().flat_map(|piece| piece.iter().copied()).collect()
    }

    #[test]
    fn the_backlog_has_the_last_bytes_from_any_offset() {
        let (mut rng, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
        let mut history = History::starting_at(random_id(), 0, 0);
        for _ in 0..300 {
            let longest = [200_000, 9000, 9000].get(rng.usize(..30)).copied().unwrap_or(900);
            let piece: Vec<u8> = (0..rng.usize(1..longest)).map(|_| rng.u8(..)).collect();
            all.extend(&piece);
            history.append(&Arc::new(piece));
            history.backlog.as_mut().unwrap().trim(20_000);
            let kept = history.kept_bytes();
            assert!(kept >= all.len().min(20_000) && kept <= 20_000 + MIN_CUT_BYTES);
            let from = rng.usize(all.len() - kept..=all.len());
            assert_eq!(joined(history.since(from as u64).unwrap()), all[from..]);
            assert!(kept == all.len() || history.since((all.len() - kept - 1) as u64).is_none());
        }
    }

    #[test]
    fn a_former_stream_is_resumed_only_up_to_the_branch() {
        let mut history = History::starting_at("a".repeat(ID_LEN), 100, 0);
        history.append(&Arc::new(b"shared".to_vec()));
        history.branch("b".repeat(ID_LEN));
        history.append(&Arc::new(b"new".to_vec()));
        let after = |letter: u8, offset| history.after(&[letter; ID_LEN], offset).map(joined);
        assert_eq!(after(b'a', 104).unwrap(), b"ednew");
        assert_eq!(after(b'a', 106).unwrap(), b"new");
        assert_eq!(after(b'b', 109).unwrap(), b"");
        assert_eq!(
            [after(b'a', 107), after(b'a', 99), after(b'b', 110), after(b'c', 106)],
            [None, None, None, None]
        );
    }
}

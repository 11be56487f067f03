//! The count of HRANDFIELD, SRANDMEMBER and ZRANDMEMBER, and the reply that it asks for.

use crate::db::{Context, Delivery, Nesting};
use crate::resp::{Arg, Args, Error, Reply, Result};

const OUT_OF_RANGE: Error = Error::new("ERR value is out of range");
/// The encoding of an empty string.
const MIN_ELEMENT_BYTES: usize = 6;

#[derive(Clone, Copy)]
pub struct Sample {
    count: usize,
    /// The count was negative: an element may come several times.
    repeats: bool,
    /// Each element comes with its value or score.
    pub paired: bool,
}

/// For a refusal by [`Sample::reply`]: Redis would have run into the client's output limit.
pub fn drop_limited_client(cx: &mut Context) {
    let has_limit = cx.config().client_output_buffer_limit.normal.hard_bytes > 0;
    if has_limit && !cx.nesting.contains(Nesting::SCRIPT) {
        cx.send(cx.client.address, Delivery::Close);
    }
}

impl Sample {
    /// Reads `[count [pair_keyword]]`.
    pub fn parse(words: Args, pair_keyword: &str) -> Result<Option<Sample>> {
        let Some((count, options)) = words.split_first() else { return Ok(None) };
        let count = count.int_between(-i64::MAX, i64::MAX)?;
        let paired = match options {
            [] => false,
            [word] if !word.is(pair_keyword) => return Err(Error::SYNTAX),
            [_] if count.abs() > i64::MAX / 2 => return Err(OUT_OF_RANGE),
            [_] => true,
            _ => return Err(Error::SYNTAX),
        };
        Ok(Some(Sample { count: count.unsigned_abs() as usize, repeats: count < 0, paired }))
    }

    /// Answers from a collection of `len` elements; `write` writes so many different ones.
    /// Repeats that would make a reply of over `max_bytes` are refused.
    pub fn reply(
        self,
        max_bytes: usize,
        len: usize,
        reply: &mut Reply,
        mut write: impl FnMut(usize, &mut Reply),
    ) -> Result<()> {
        let repeats = self.repeats && len > 0;
        let count = if repeats { self.count } else { self.count.min(len) };
        if repeats && count > max_bytes / MIN_ELEMENT_BYTES {
            return Err(OUT_OF_RANGE);
        }
        reply.array(if self.paired && !reply.is_resp3() { 2 * count } else { count });
        if !repeats {
            write(count, reply);
            return Ok(());
        }
        let start = reply.len();
        (0..count).try_for_each(|_| {
            write(1, reply);
            if reply.len() - start > max_bytes { Err(OUT_OF_RANGE) } else { Ok(()) }
        })
    }

    /// Comes before each element: RESP3 nests pairs.
    #[inline]
    pub fn open_element(self, reply: &mut Reply) {
        if self.paired && reply.is_resp3() {
            reply.array(2);
        }
    }
}

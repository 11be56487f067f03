//! The sparse form: runs of equal registers.
//!
//! | Bits | Meaning |
//! |---|---|
//! | `00nnnnnn` | n + 1 zeros |
//! | `01nnnnnn nnnnnnnn` | n + 1 zeros: a *long* run |
//! | `1vvvvvnn` | n + 1 registers of value v + 1 |

use std::ops::Range;

use smallvec::SmallVec;

use super::estimate::Histogram;
use super::{Buffer, Corrupt, HEADER_BYTES, REGISTER_COUNT};

const MAX_RANK: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_RUN: usize = 64;
/// After an update Redis takes this many steps, from the run before it, joining what it can.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
    encoded_bytes: usize,
}

impl Run {
    /// The run at the start of `bytes`. A missing second byte reads as zero, as it does in Redis.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Run> {
        let &byte = bytes.first()?;
        let low = usize::from(byte & 63);
        Some(match byte >> 6 {
            0 => Run { rank: 0, len: low + 1, encoded_bytes: 1 },
            1 => {
                let len = (low << 8 | usize::from(*bytes.get(1).unwrap_or(&0))) + 1;
                Run { rank: 0, len, encoded_bytes: 2 }
            }
            _ => Run { rank: (byte >> 2 & 31) + 1, len: low % 4 + 1, encoded_bytes: 1 },
        })
    }
}

type Encoded = SmallVec<[u8; 32]>;

fn push_run(out: &mut Encoded, rank: u8, len: usize) {
    match (rank, len) {
        (_, 0) => {}
        (0, ..=MAX_SHORT_RUN) => out.push(len as u8 - 1),
        (0, _) => out.extend_from_slice(&(0x4000 | (len as u16 - 1)).to_be_bytes()),
        _ => out.push(0x80 | (rank - 1) << 2 | (len as u8 - 1)),
    }
}

fn runs(mut body: &[u8]) -> impl Iterator<Item = Run> {
    std::iter::from_fn(move || {
        let run = Run::read(body)?;
        body = body.get(run.encoded_bytes..).unwrap_or_default();
        Some(run)
    })
}

/// Visits the registers and value of each run, which must cover all registers exactly.
#[inline(always)]
fn walk(body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Corrupt> {
    let mut first = 0;
    for run in runs(body) {
        if first + run.len > REGISTER_COUNT {
            return Err(Corrupt);
        }
        visit(first..first + run.len, run.rank);
        first += run.len;
    }
    if first == REGISTER_COUNT { Ok(()) } else { Err(Corrupt) }
}

pub fn histogram(body: &[u8]) -> Result<Histogram, Corrupt> {
    let mut histogram = [0; 64];
    walk(body, |range, rank| histogram[usize::from(rank)] += range.len() as u32)?;
    Ok(histogram)
}

pub fn merge(body: &[u8], registers: &mut [u8]) -> Result<(), Corrupt> {
    walk(body, |range, rank| {
        if rank > 0 {
            registers[range].iter_mut().for_each(|register| *register = rank.max(*register));
        }
    })
}

pub fn describe(body: &[u8]) -> String {
    let words = runs(body).map(|run| match (run.rank, run.encoded_bytes) {
        (0, 1) => format!("z:{}", run.len),
        (0, _) => format!("Z:{}", run.len),
        (rank, _) => format!("v:{rank},{}", run.len),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The start of a run: its offset in the body, and its first register.
#[derive(Clone, Copy, Default)]
pub struct Resume {
    at: usize,
    first: usize,
}

/// Raises a register to at least `rank` and says whether it changed, or `None` if that takes the
/// dense form. The search starts at `resume`, which is left fit for a call with a higher `index`.
pub fn raise(
    buffer: &mut impl Buffer,
    resume: &mut Resume,
    index: usize,
    rank: u8,
    max_bytes: usize,
) -> Result<Option<bool>, Corrupt> {
    if rank > MAX_RANK {
        return Ok(None);
    }
    let body = &buffer.bytes()[HEADER_BYTES..];
    *resume = skip_towards(body, *resume, index);
    let (mut previous, mut here) = (*resume, *resume);
    let run = loop {
        let run = body.get(here.at..).and_then(Run::read).ok_or(Corrupt)?;
        if index < here.first + run.len {
            break run;
        }
        previous = here;
        here = Resume { at: here.at + run.encoded_bytes, first: here.first + run.len };
    };
    if run.rank >= rank {
        return Ok(Some(false));
    }
    let rest = body.get(here.at + run.encoded_bytes..).ok_or(Corrupt)?;
    let mut edited = Encoded::from_slice(&body[previous.at..here.at]);
    push_run(&mut edited, run.rank, index - here.first);
    push_run(&mut edited, rank, 1);
    push_run(&mut edited, run.rank, here.first + run.len - index - 1);
    let split_bytes = HEADER_BYTES + previous.at + edited.len() + rest.len();
    if split_bytes > max_bytes.max(HEADER_BYTES + body.len()) {
        return Ok(None);
    }
    let (following, untouched) = rest.split_at(rest.len().min(2 * JOIN_STEPS));
    edited.extend_from_slice(following);
    join_runs(&mut edited);
    let end = HEADER_BYTES + body.len() - untouched.len();
    buffer.replace(HEADER_BYTES + previous.at..end, &edited);
    Ok(Some(true))
}

fn join_runs(bytes: &mut Encoded) {
    let mut at = 0;
    for _ in 0..JOIN_STEPS {
        let mut ahead = runs(bytes.get(at..).unwrap_or_default());
        let (Some(run), Some(next)) = (ahead.next(), ahead.next()) else { return };
        drop(ahead);
        if run.rank > 0 && run.rank == next.rank && run.len + next.len <= MAX_VALUE_RUN {
            bytes.remove(at + 1);
            bytes[at] += next.len as u8;
        } else {
            at += run.encoded_bytes;
        }
    }
}

const ONES: u64 = u64::MAX / 0xff;

/// For eight bytes, indexed by a bit for each that looks like the start of a long run: a one in
/// each byte that really is such a start, and not the second byte of the run before.
static LONG_RUN_STARTS: [u64; 256] = {
    let mut table = [0; 256];
    let mut candidates = 0;
    while candidates < 256 {
        let mut byte = 0;
        while byte < 8 {
            let starts = candidates >> byte & 1;
            table[candidates] |= (starts as u64) << (8 * byte);
            byte += 1 + starts;
        }
        candidates += 1;
    }
    table
};

/// Passes eight bytes at a time, stopping at least one whole run short of register `index`.
#[inline]
fn skip_towards(body: &[u8], from: Resume, index: usize) -> Resume {
    // Each of these is a word boundary, the registers before it, and whether it cuts a long run.
    let mut here = (from.at, from.first, 0);
    let mut safe = here;
    for &word in body[from.at..].as_chunks().0 {
        let (word, (at, first, cut)) = (u64::from_le_bytes(word), here);
        let candidates =
            ((word >> 6 & !word >> 7 & ONES).wrapping_mul(0x0102_0408_1020_4080)) >> 56;
        let starts = LONG_RUN_STARTS[(candidates & !cut) as usize];
        let seconds = starts << 8 | cut;
        let values = word >> 7 & ONES & !seconds;
        let low_bytes = word & !(starts * 0xff) & !(values * 0xfc);
        let high_bytes = word & (starts * 0x3f);
        let covered =
            sum_bytes(low_bytes) + sum_bytes(ONES & !seconds) + 256 * sum_bytes(high_bytes);
        if first + covered > index {
            break;
        }
        (safe, here) = (here, (at + 8, first + covered, starts >> 56));
    }
    match safe {
        (at, first, 0) => Resume { at, first },
        (at, first, _) => Resume { at: at + 1, first: first + usize::from(body[at]) },
    }
}

#[inline(always)]
fn sum_bytes(word: u64) -> usize {
    const LANES: u64 = u64::MAX / 0xffff;
    let pairs = (word & (LANES * 0xff)) + (word >> 8 & (LANES * 0xff));
    (pairs.wrapping_mul(LANES) >> 48) as usize
}

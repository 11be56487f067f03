//! LCS: the longest common subsequence of two strings.

use std::ops::Range;

use crate::command::{BeginSearch, Command, FindKeys};
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::string::Str;

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("lcs", -3, lcs, "readonly @string")
            .key_spec(
                BeginSearch::Index(1),
                FindKeys::Range { last: 1, step: 1, limit: 0 },
                "RO access",
            )
            .doc(
                "7.0.0",
                "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
                "Finds the longest subsequence that two strings share.",
            ),
    ]
}

fn lcs(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let max_table_bytes = cx.config().proto_max_bulk_len;
    let strings = cx
        .read_all::<Str>(&args[1..3])
        .or(Err(Error::new("ERR The specified keys must contain string values")))?;
    let [a, b] = [0, 1].map(|at| strings[at].map_or(&[][..], |string| string.bytes()));
    let (mut wants_len, mut wants_runs, mut with_run_len, mut min_run_len) =
        (false, false, false, 0);
    let mut options = Options(&args[3..]);
    while let Some(word) = options.next() {
        match word {
            _ if word.is("LEN") => wants_len = true,
            _ if word.is("IDX") => wants_runs = true,
            _ if word.is("WITHMATCHLEN") => with_run_len = true,
            _ if word.is("MINMATCHLEN") => min_run_len = options.value()?.int()?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    if wants_len && wants_runs {
        return Err(Error::new(
            "ERR If you want both the length and indexes, please just use IDX.",
        ));
    }
    if (a.len() + 1).saturating_mul(b.len() + 1).saturating_mul(size_of::<u32>()) > max_table_bytes
    {
        return Err(Error::new(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let runs = common_runs(a, b);
    let len = runs.iter().map(|[run, _]| run.len()).sum();
    if wants_len {
        reply.count(len);
    } else if wants_runs {
        reply.map(2);
        reply.bulk("matches");
        let shown = runs.iter().filter(|[run, _]| run.len() >= min_run_len);
        reply.array(shown.clone().count());
        shown.for_each(|run| reply_run(run, with_run_len, reply));
        reply.bulk("len");
        reply.count(len);
    } else {
        reply.bulk(
            runs.iter().rev().flat_map(|[run, _]| &a[run.clone()]).copied().collect::<Vec<u8>>(),
        );
    }
    Ok(())
}

fn reply_run(places: &[Range<usize>; 2], with_len: bool, reply: &mut Reply) {
    reply.array(2 + usize::from(with_len));
    for place in places {
        reply.array(2);
        reply.count(place.start);
        reply.count(place.end - 1);
    }
    if with_len {
        reply.count(places[0].len());
    }
}

/// A bit for each pair of prefixes: clear if the last byte of `b`'s lengthens their subsequence.
/// Each 64 bytes of `b` have a word for every byte of `a`, found by Hyyrö's bit-parallel step.
fn plateaus(a: &[u8], b: &[u8]) -> Vec<u64> {
    let mut words = Vec::with_capacity(a.len() * b.len().div_ceil(64));
    let (mut places, mut carries) = ([0u64; 256], vec![false; a.len()]);
    for stretch in b.chunks(64) {
        (0..).zip(stretch).for_each(|(at, &byte)| places[usize::from(byte)] |= 1 << at);
        let mut word = u64::MAX;
        for (&byte, carry) in a.iter().zip(&mut carries) {
            let matches = places[usize::from(byte)];
            let (sum, carried) = word.carrying_add(word & matches, *carry);
            (word, *carry) = (sum | (word & !matches), carried);
            words.push(word);
        }
        stretch.iter().for_each(|&byte| places[usize::from(byte)] = 0);
    }
    words
}

/// The unbroken runs of the subsequence, last first, each with its place in both strings.
fn common_runs(a: &[u8], b: &[u8]) -> Vec<[Range<usize>; 2]> {
    let plateaus = plateaus(a, b);
    let (mut runs, mut i, mut j) = (Vec::<[Range<usize>; 2]>::new(), a.len(), b.len());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            match runs.last_mut() {
                Some([in_a, in_b]) if (in_a.start, in_b.start) == (i, j) => {
                    (in_a.start, in_b.start) = (i - 1, j - 1)
                }
                _ => runs.push([i - 1..i, j - 1..j]),
            }
            (i, j) = (i - 1, j - 1);
        } else if plateaus[(j - 1) / 64 * a.len() + i - 1] >> ((j - 1) % 64) & 1 == 0 {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plateaus_agree_with_the_plain_table() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let mut text = || (0..rng.usize(..200)).map(|_| rng.u8(..4)).collect::<Vec<_>>();
            let (a, b) = (text(), text());
            let (words, mut above) = (plateaus(&a, &b), vec![0; b.len() + 1]);
            for (i, byte) in a.iter().enumerate() {
                let mut row = vec![0];
                for (j, other) in b.iter().enumerate() {
                    row.push(if byte == other { above[j] + 1 } else { row[j].max(above[j + 1]) });
                    let is_plateau = words[j / 64 * a.len() + i] >> (j % 64) & 1 == 1;
                    assert_eq!(is_plateau, row[j + 1] == row[j]);
                }
                above = row;
            }
        }
    }
}

//! Settings whose value has parts.

use std::str::FromStr;
use std::sync::LazyLock;

use super::syntax::*;
use crate::util::number::parse_f64;

/// The syntax of every type here that has only one.
pub(super) struct Parts;

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn join<T: ToString>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(" ").into()
}

/// Save a snapshot once `seconds` have passed and `changes` were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub seconds: u64,
    pub changes: u64,
}

impl Syntax<Vec<SaveRule>> for Parts {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut Vec<SaveRule>) -> Outcome {
        let rule = |pair: &Words| {
            let seconds = number(&pair[0]).filter(|&seconds| seconds > 0)?;
            Some(SaveRule { seconds, changes: number(pair.get(1)?)? })
        };
        *value =
            words.chunks(2).map(rule).collect::<Option<_>>().ok_or("Invalid save parameters")?;
        Ok(())
    }

    fn show(&self, value: &Vec<SaveRule>) -> Vec<u8> {
        join(value.iter().flat_map(|rule| [rule.seconds, rule.changes]))
    }
}

/// A client is dropped at `hard_bytes`, or after `soft_seconds` over `soft_bytes`. 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: usize,
    pub soft_bytes: usize,
    pub soft_seconds: u64,
}

impl OutputLimit {
    /// `over_soft_since_ms` is kept from one call to the next.
    #[inline]
    pub fn is_exceeded(
        self,
        bytes: usize,
        over_soft_since_ms: &mut Option<i64>,
        now_ms: i64,
    ) -> bool {
        let reaches = |limit| limit > 0 && bytes >= limit;
        *over_soft_since_ms =
            reaches(self.soft_bytes).then(|| over_soft_since_ms.unwrap_or(now_ms));
        reaches(self.hard_bytes)
            || over_soft_since_ms.is_some_and(|since_ms| {
                (now_ms / 1000 - since_ms / 1000).max(0) as u64 > self.soft_seconds
            })
    }
}

impl super::Config {
    /// A replica must be able to take the whole backlog at once.
    pub fn replica_output_limit(&self) -> OutputLimit {
        let limit = self.client_output_buffer_limit.replica;
        let least = if limit.hard_bytes > 0 { self.repl_backlog_size } else { 0 };
        OutputLimit { hard_bytes: limit.hard_bytes.max(least), ..limit }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Syntax<OutputLimits> for Parts {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut OutputLimits) -> Outcome {
        let (groups, rest) = words.as_chunks::<4>();
        require(rest.is_empty(), "Wrong number of arguments in buffer limit configuration.")?;
        for [class, hard, soft, seconds] in groups {
            let class = match &class.to_ascii_lowercase()[..] {
                b"normal" => &mut value.normal,
                b"slave" | b"replica" => &mut value.replica,
                b"pubsub" => &mut value.pubsub,
                _ => {
                    return Err(
                        "Invalid client class specified in buffer limit configuration.".into()
                    );
                }
            };
            let limit = || {
                Some(OutputLimit {
                    hard_bytes: memory_bytes(hard)? as usize,
                    soft_bytes: memory_bytes(soft)? as usize,
                    soft_seconds: number(seconds)?,
                })
            };
            *class = limit().ok_or(
                "Error in hard, soft or soft_seconds setting in buffer limit configuration.",
            )?;
        }
        Ok(())
    }

    fn show(&self, value: &OutputLimits) -> Vec<u8> {
        let classes =
            [("normal", value.normal), ("slave", value.replica), ("pubsub", value.pubsub)];
        join(classes.map(|(class, OutputLimit { hard_bytes, soft_bytes, soft_seconds })| {
            format!("{class} {hard_bytes} {soft_bytes} {soft_seconds}")
        }))
    }
}

/// What all clients' buffers may take together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientsBudget {
    #[default]
    Unlimited,
    Bytes(usize),
    PercentOfMaxmemory(usize),
}

impl ClientsBudget {
    /// 0 is no limit.
    pub fn bytes(self, maxmemory: usize) -> usize {
        match self {
            ClientsBudget::Unlimited => 0,
            ClientsBudget::Bytes(bytes) => bytes,
            ClientsBudget::PercentOfMaxmemory(percent) => maxmemory / 100 * percent,
        }
    }
}

impl Syntax<ClientsBudget> for Parts {
    fn parse(&self, words: &Words, value: &mut ClientsBudget) -> Outcome {
        let word = one(words)?;
        *value = match (memory_bytes(word), word.strip_suffix(b"%").and_then(number)) {
            (Some(0), _) | (_, Some(0)) => ClientsBudget::Unlimited,
            (Some(bytes), _) => ClientsBudget::Bytes(bytes as usize),
            (_, Some(percent @ ..=100)) => ClientsBudget::PercentOfMaxmemory(percent),
            (_, Some(_)) => return Err("percentage argument must be less or equal to 100".into()),
            _ => return Err("argument must be a memory or percent value".into()),
        };
        Ok(())
    }

    fn show(&self, value: &ClientsBudget) -> Vec<u8> {
        match value {
            ClientsBudget::PercentOfMaxmemory(percent) => format!("{percent}%").into(),
            _ => value.bytes(0).to_string().into(),
        }
    }
}

bitflags::bitflags! {
    /// The options of SHUTDOWN.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ShutdownFlags: u8 {
        const SAVE = 1;
        const NOSAVE = 2;
        const NOW = 4;
        const FORCE = 8;
    }
}

impl Syntax<ShutdownFlags> for Parts {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut ShutdownFlags) -> Outcome {
        const NAMES: &[&str] = &["default", "save", "nosave", "now", "force"];
        choose(NAMES, words.first().map_or(&[], Vec::as_slice))?;
        *value = ShutdownFlags::empty();
        for word in words {
            *value |= ShutdownFlags::from_bits_retain(1 << choose(NAMES, word)? >> 1);
        }
        require(
            !value.contains(ShutdownFlags::SAVE | ShutdownFlags::NOSAVE),
            "shutdown options SAVE and NOSAVE can't be used simultaneously",
        )
    }

    fn show(&self, value: &ShutdownFlags) -> Vec<u8> {
        if value.is_empty() {
            return "default".into();
        }
        join(value.iter_names().map(|(name, _)| name.to_lowercase()))
    }
}

/// Up to 16 words.
pub(super) struct Addresses;

impl Syntax<Vec<String>> for Addresses {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut Vec<String>) -> Outcome {
        require(words.len() <= 16, "Too many bind addresses specified.")?;
        *value = words.iter().map(|word| text(word)).collect::<Outcome<_>>()?;
        Ok(())
    }

    fn show(&self, value: &Vec<String>) -> Vec<u8> {
        join(value)
    }
}

/// A host and a port, or `no one`.
pub(super) struct Master;

impl Syntax<Option<(String, u16)>> for Master {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut Option<(String, u16)>) -> Outcome {
        *value = match words {
            [] => None,
            [no, one] if no.eq_ignore_ascii_case(b"no") && one.eq_ignore_ascii_case(b"one") => None,
            [host, port] => Some((text(host)?, number(port).ok_or("Invalid master port")?)),
            _ => return Err(WRONG_COUNT.into()),
        };
        Ok(())
    }

    fn show(&self, value: &Option<(String, u16)>) -> Vec<u8> {
        join(value.iter().map(|(host, port)| format!("{host} {port}")))
    }
}

/// The scores of a master, a replica and a forked child.
pub(super) struct OomScores;

impl Syntax<[i32; 3]> for OomScores {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut [i32; 3]) -> Outcome {
        require(words.len() == value.len(), WRONG_COUNT)?;
        for (score, word) in value.iter_mut().zip(words) {
            *score = number(word)
                .filter(|score| (-2000..=2000).contains(score))
                .ok_or("Invalid oom-score-adj-values, elements must be between -2000 and 2000.")?;
        }
        Ok(())
    }

    fn show(&self, value: &[i32; 3]) -> Vec<u8> {
        join(value)
    }
}

pub(super) struct Percentiles;

impl Syntax<Vec<f64>> for Percentiles {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut Vec<f64>) -> Outcome {
        let numbers = words.iter().map(|word| parse_f64(word)).collect::<Option<_>>();
        *value = numbers.ok_or("Invalid latency-tracking-info-percentiles parameters")?;
        require(
            value.iter().all(|percentile| (0.0..=100.0).contains(percentile)),
            "latency-tracking-info-percentiles parameters should sit between [0.0,100.0]",
        )
    }

    fn show(&self, value: &Vec<f64>) -> Vec<u8> {
        join(value.iter().map(|percentile| (percentile * 1e6).round() / 1e6))
    }
}

const MAX_SHARDS: usize = 64;

/// Counted once, before any thread is pinned.
static USABLE_CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// A number of shards, or `auto` for one per usable core.
pub(super) struct Shards;

impl Syntax<usize> for Shards {
    fn parse(&self, words: &Words, value: &mut usize) -> Outcome {
        if one(words)?.eq_ignore_ascii_case(b"auto") {
            *value = MAX_SHARDS.min(*USABLE_CORES);
            return Ok(());
        }
        Integer(1, MAX_SHARDS as i128).parse(words, value)
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        value.to_string().into()
    }
}

pub(super) const CPU_LIST: Text =
    Text(|list| require(cpus(list).is_some(), "argument must be a CPU list such as 0,2,4-15:2"));

/// The CPUs of a list as `taskset -c` takes it.
pub(super) fn cpus(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in list.split_terminator(',') {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= rustix::thread::CpuSet::MAX_CPU {
            return None;
        }
        cpus.extend((first..=last).step_by(step.parse().ok().filter(|&step| step > 0)?));
    }
    cpus.sort_unstable();
    cpus.dedup();
    Some(cpus)
}

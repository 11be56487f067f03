//! Draws episodes: short runs of random commands on one connection, from an empty server.

use fastrand::Rng;

use super::grammar::{Draw, Grammar, Words};
use super::template::{Family, Place, Rule, Template, exact};
use crate::support::Command;

const STEPS_PER_EPISODE: usize = 50;
const MUTATED_PERCENT: u8 = 15;

/// Wrong in most places. No number here makes Redis build a huge value or reply.
const JUNK: &str = r#"0 1 -1 2 1.5 -0 +1 01 " 1" "1 " "" x nan inf -inf 1e400 ( (1 [ - + * $ "\x00"
    4294967296 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551616"#;

/// Half of the episodes have low limits, so that values often change their form. None is so low
/// that the keys which templates keep small would lose their order.
const SETTINGS: Template = exact(
    "CONFIG SET (hash-max-listpack-entries 512 hash-max-listpack-value 64 \
       set-max-intset-entries 512 set-max-listpack-entries 128 set-max-listpack-value 64 \
       zset-max-listpack-entries 128 zset-max-listpack-value 64 list-max-listpack-size -2 \
       stream-node-max-entries 100 stream-node-max-bytes 4096 hll-sparse-max-bytes 3000 \
     | hash-max-listpack-entries <5..9> hash-max-listpack-value <2..50> \
       set-max-intset-entries <32..40> set-max-listpack-entries <32..40> \
       set-max-listpack-value <20..50> zset-max-listpack-entries (<0..9>|300) \
       zset-max-listpack-value <0..200> list-max-listpack-size (-1|<1..9>|200) \
       stream-node-max-entries <0..5> stream-node-max-bytes (0|<50..300>) \
       hll-sparse-max-bytes (0|<20..400>|9000))",
)
.verbatim();

/// What one template gave: usually one command.
#[derive(Clone)]
pub struct Call {
    pub commands: Vec<Words>,
    pub rule: Rule,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wrapper {
    None,
    Multi,
    Eval,
}

/// Calls that are sent in one write.
#[derive(Clone)]
pub struct Step {
    pub wrapper: Wrapper,
    pub calls: Vec<Call>,
}

impl Step {
    pub fn single(command: impl Command, rule: Rule) -> Step {
        Step { wrapper: Wrapper::None, calls: vec![Call { commands: vec![command.words()], rule }] }
    }

    /// What goes over the wire, and how each reply is compared.
    pub fn requests(&self) -> Vec<(Words, Rule)> {
        let prefix = match self.wrapper {
            Wrapper::Eval => ["EVAL", "return redis.pcall(unpack(ARGV))", "0"].words(),
            _ => Vec::new(),
        };
        let mut requests = Vec::new();
        for Call { commands, rule } in &self.calls {
            requests.extend(commands.iter().map(|words| ([&prefix[..], words].concat(), *rule)));
        }
        if self.wrapper == Wrapper::Multi {
            requests.insert(0, ("MULTI".words(), Rule::Exact));
            requests.push(("EXEC".words(), Rule::Exact));
        }
        requests
    }
}

pub struct Generator {
    rng: Rng,
    grammar: Grammar,
    junk: Words,
    /// Episodes are about one of these.
    subjects: Vec<&'static Family>,
    /// These may join in, so that commands meet keys of other types.
    extras: Vec<&'static Family>,
    /// The families of the current episode, its subject first.
    company: Vec<&'static Family>,
}

impl Generator {
    pub fn new(seed: u64, subjects: Vec<&'static Family>, extras: Vec<&'static Family>) -> Self {
        let (grammar, company) = Default::default();
        Generator {
            rng: Rng::with_seed(seed),
            grammar,
            junk: JUNK.words(),
            subjects,
            extras,
            company,
        }
    }

    pub fn episode(&mut self) -> Vec<Step> {
        self.company = vec![self.rng.choice(&self.subjects).expect("a family with commands")];
        self.company.extend((0..3).filter_map(|_| self.rng.choice(&self.extras)));
        let settings = self.call(self.company[0], &SETTINGS);
        let mut steps = vec![Step { wrapper: Wrapper::None, calls: vec![settings] }];
        if self.rng.bool() {
            steps.push(Step::single("HELLO 3", Rule::Via(|hello| hello.field("proto"))));
        }
        for family in self.company.clone() {
            for template in family.setup {
                let calls = vec![self.call(family, &template.verbatim())];
                steps.push(Step { wrapper: Wrapper::None, calls });
            }
        }
        steps.extend((0..STEPS_PER_EPISODE).map(|_| self.step()));
        steps
    }

    fn step(&mut self) -> Step {
        let (wrapper, most) = match self.rng.u8(..10) {
            0 => (Wrapper::Eval, 4),
            1 | 2 => (Wrapper::Multi, 6),
            3..=5 => (Wrapper::None, 12),
            _ => (Wrapper::None, 1),
        };
        let calls = (0..self.rng.usize(1..=most)).filter_map(|_| self.pick(wrapper)).collect();
        Step { wrapper, calls }
    }

    fn pick(&mut self, wrapper: Wrapper) -> Option<Call> {
        let index = if self.rng.bool() { 0 } else { self.rng.usize(..self.company.len()) };
        let family = self.company[index];
        let mut ticket = self.rng.u32(..family.commands.iter().map(|t| t.weight).sum::<u32>());
        let template = family.commands.iter().find(|template| {
            ticket.checked_sub(template.weight).map(|rest| ticket = rest).is_none()
        })?;
        let barred = if wrapper == Wrapper::None { Place::Wrapped } else { Place::Unwrapped };
        let call = (template.place != barred).then(|| self.call(family, template));
        call.filter(|call| !call.commands.iter().any(|words| (family.avoid)(words)))
    }

    fn call(&mut self, family: &Family, template: &Template) -> Call {
        let mut commands = self.draw(family, template);
        if let [words] = &mut commands[..]
            && template.mutate
            && self.rng.u8(..100) < MUTATED_PERCENT
        {
            let (original, donor) = (words.clone(), self.draw(family, template).concat());
            self.mutate(words, &donor);
            if ["<ttl_", "<at_", "<expiry>"].iter().any(|class| template.text.contains(class)) {
                drop_stray_lifetimes(words, &original);
            }
        }
        Call { commands, rule: template.rule }
    }

    fn draw(&mut self, family: &Family, template: &Template) -> Vec<Words> {
        Draw::commands(template.text, &mut self.grammar, &mut self.rng, family, &self.company)
    }

    /// Spoils a command. `donor`, drawn from the same template, supplies plausible options.
    fn mutate(&mut self, words: &mut Words, donor: &Words) {
        let junk = self.rng.choice(&self.junk).unwrap().clone();
        let at = self.rng.usize(1..=words.len());
        let options = &donor[self.rng.usize(1..=donor.len())..];
        match self.rng.u8(..9) {
            0 => words.truncate(at),
            1 if at < words.len() => drop(words.remove(at)),
            2..=4 if at < words.len() => words[at] = junk,
            5 => words.extend_from_slice(options),
            6 => drop(words.splice(at..at, options.iter().take(2).cloned())),
            7 => words.iter_mut().for_each(|word| word.make_ascii_lowercase()),
            _ => words.insert(at, junk),
        }
    }
}

/// A number that a mutation moved or brought in might become a lifetime of a few milliseconds,
/// and the clock would decide what follows.
fn drop_stray_lifetimes(words: &mut Words, original: &Words) {
    for index in 1..words.len() {
        let number = str::from_utf8(&words[index]).ok().and_then(|text| text.parse::<i64>().ok());
        let moved = !original.starts_with(&words[..=index]);
        let same_option = |pair: &[Vec<u8>]| {
            pair[0].eq_ignore_ascii_case(&words[index - 1]) && pair[1] == words[index]
        };
        if number.is_some_and(|n| n > 0 && n < i64::MAX)
            && moved
            && !original.windows(2).any(same_option)
        {
            words[index] = b"-1".to_vec();
        }
    }
}

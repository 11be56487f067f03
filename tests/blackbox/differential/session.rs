//! Plays an episode to two servers, and finds the first difference in replies or in final data.

use std::io::Write;

use super::episode::Step;
use super::families;
use super::grammar::Words;
use super::template::Rule;
use crate::support::{Client, Command, Server, Value, encode, format_command};

/// How far apart the two servers' clocks may be read.
const CLOCK_TOLERANCE_MS: u64 = 10_000;

pub struct Difference {
    /// The command that was answered differently.
    pub command: Words,
    pub expected: Value,
    /// `None` if the connection broke.
    pub got: Option<Value>,
}

impl Difference {
    pub fn is_known(&self) -> bool {
        let Some(got) = &self.got else { return false };
        families::ALL.iter().any(|family| (family.diverges)(&self.command, &self.expected, got))
    }

    /// What tells one kind of difference from another.
    pub fn command_name(&self) -> String {
        String::from_utf8_lossy(&self.command[0]).to_uppercase()
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (command, expected) = (format_command(&self.command), &self.expected);
        let got = match &self.got {
            Some(got) if got.to_string() == expected.to_string() => format!("{got:?}"),
            Some(got) => got.to_string(),
            None => "no reply".into(),
        };
        write!(out, "{command}\n   Redis: {expected}\n  Rutile: {got}")
    }
}

struct Session {
    reference: Client,
    subject: Client,
    /// The commands of an open transaction, whose replies EXEC will bring.
    queued: Vec<(Words, Rule)>,
}

/// On a difference, also returns how many steps had been played.
pub fn play(
    steps: &[Step],
    reference: &Server,
    subject: &Server,
) -> Result<(), (usize, Difference)> {
    let open =
        || Session { reference: reference.client(), subject: subject.client(), queued: vec![] };
    let mut session = open();
    session.call("FLUSHALL", Rule::Exact).map_err(|difference| (0, difference))?;
    let mut listener = open();
    listener.call("PSUBSCRIBE __*", Rule::Exact).map_err(|difference| (0, difference))?;
    for (index, step) in steps.iter().enumerate() {
        session.exchange(step.requests()).map_err(|difference| (index + 1, difference))?;
    }
    listener.compare_events().map_err(|difference| (steps.len(), difference))?;
    open().compare_data().map_err(|difference| (steps.len(), difference))
}

impl Session {
    fn call(&mut self, command: impl Command, rule: Rule) -> Result<Value, Difference> {
        Ok(self.exchange(vec![(command.words(), rule)])?.remove(0))
    }

    /// Sends the requests in one write, and returns the reference's replies.
    fn exchange(&mut self, requests: Vec<(Words, Rule)>) -> Result<Vec<Value>, Difference> {
        let wire = requests.iter().map(|(words, _)| encode(words)).collect::<Vec<_>>().concat();
        self.reference.send_raw(&wire);
        // A failure shows as a missing reply.
        let _ = self.subject.socket().write_all(&wire);
        let replies = requests.into_iter().map(|(command, rule)| {
            let expected = self.reference.try_read();
            let expected = expected
                .unwrap_or_else(|error| panic!("Redis: {}: {error}", format_command(&command)));
            match self.subject.try_read() {
                Ok(got) => self.compare(command, rule, &expected, got).map(|()| expected),
                Err(_) => Err(Difference { command, expected, got: None }),
            }
        });
        replies.collect()
    }

    fn compare(
        &mut self,
        command: Words,
        rule: Rule,
        expected: &Value,
        got: Value,
    ) -> Result<(), Difference> {
        let is = |name: &str| command[0].eq_ignore_ascii_case(name.as_bytes());
        match (expected, &got) {
            (Value::Status(status), _) if status == "OK" && is("MULTI") => self.queued.clear(),
            (Value::Status(status), _) if status == "QUEUED" => {
                self.queued.push((command.clone(), rule))
            }
            (Value::Array(all), Value::Array(got)) if is("EXEC") && all.len() == got.len() => {
                let mut replies = self.queued.drain(..).zip(all.iter().zip(got));
                return replies.try_for_each(|((command, rule), (expected, got))| {
                    judge(command, rule, expected, got.clone())
                });
            }
            _ => {}
        }
        judge(command, rule, expected, got)
    }

    /// Compares all that a subscriber has been sent, and shows where that first differs.
    fn compare_events(mut self) -> Result<(), Difference> {
        let [expected, got] = [&mut self.reference, &mut self.subject].map(|client| {
            client.send("PING");
            let messages = std::iter::repeat_with(|| client.read().items().to_vec());
            let events = messages.take_while(|message| message.len() == 4);
            events.map(|message| Value::Array(message[2..].to_vec())).collect::<Vec<_>>()
        });
        let same = expected.iter().zip(&got).take_while(|(a, b)| a == b).count();
        let [expected, got] =
            [expected, got].map(|all| Value::Array(all.into_iter().skip(same).take(3).collect()));
        // Named after the events, so that each kind of difference gets its report.
        let firsts = [&expected, &got].map(|events| events.items().first());
        let names =
            firsts.map(|event| event.map_or(String::new(), |event| event.items()[0].text()));
        judge(vec![names.join("/").into_bytes()], Rule::Exact, &expected, got)
    }

    fn compare_data(&mut self) -> Result<(), Difference> {
        let sizes = (0..16).flat_map(|db| [format!("SELECT {db}").words(), "DBSIZE".words()]);
        let sizes = self.exchange(sizes.map(|words| (words, Rule::Exact)).collect())?;
        for db in (0..16).filter(|db| sizes[2 * db + 1].int() > 0) {
            self.call(format!("SELECT {db}"), Rule::Exact)?;
            let keys = self.call("KEYS *", Rule::Via(Value::sorted))?;
            let ask = |key: &Value| ([b"TYPE", key.bytes()].words(), Rule::Exact);
            let types = self.exchange(keys.items().iter().map(ask).collect())?;
            let reads = keys
                .items()
                .iter()
                .zip(&types)
                .flat_map(|(key, of)| reads(key.bytes(), &of.text()));
            self.exchange(reads.collect())?;
        }
        Ok(())
    }
}

fn judge(command: Words, rule: Rule, expected: &Value, got: Value) -> Result<(), Difference> {
    match rule.accepts(expected, &got) {
        true => Ok(()),
        false => Err(Difference { command, expected: expected.clone(), got: Some(got) }),
    }
}

/// The commands that read everything about one key.
fn reads(key: &[u8], type_name: &str) -> Vec<(Words, Rule)> {
    let families = families::ALL.iter().filter(|family| family.inspect.0 == type_name);
    let templates = families.flat_map(|family| family.inspect.1).map(|read| (read.text, read.rule));
    let bind = |word: Vec<u8>| if word == b"<key>" { key.to_vec() } else { word };
    templates
        .chain([("PEXPIRETIME <key>", Rule::Near(CLOCK_TOLERANCE_MS))])
        .map(|(text, rule)| (text.words().into_iter().map(bind).collect(), rule))
        .collect()
}

//! Parses the notation of `template.rs`, and draws random commands from it.

use std::collections::HashMap;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use fastrand::Rng;

use super::template::{CLASSES, Family};
use crate::support::Command;

pub type Words = Vec<Vec<u8>>;

const KEYS_PER_FAMILY: u32 = 5;
const DEFAULT_REPEATS: usize = 4;

enum Node {
    Text(Vec<u8>),
    Space,
    NextCommand,
    Class(String),
    Range(i64, i64),
    OneOf(Vec<Vec<Node>>),
    Optional(Box<Node>),
    Repeat(Box<Node>, usize),
}

type Source<'a> = Peekable<Chars<'a>>;

/// Parses up to `end`, or to the end of the text.
fn parse_choices(source: &mut Source, end: Option<char>) -> Node {
    let mut choices = vec![Vec::new()];
    loop {
        match source.next() {
            next if next == end => return Node::OneOf(choices),
            None => panic!("a template lacks a closing {end:?}"),
            Some('|') => choices.push(Vec::new()),
            Some(first) => choices.last_mut().unwrap().push(parse_node(first, source)),
        }
    }
}

fn parse_node(first: char, source: &mut Source) -> Node {
    let mut until = |end| source.by_ref().take_while(|next| *next != end).collect::<String>();
    match first {
        ' ' | '\n' => Node::Space,
        ';' => Node::NextCommand,
        '\'' => Node::Text(format!("\"{}\"", until('\'').replace('"', "\\\"")).words().concat()),
        '<' => {
            let name = until('>');
            match name.split_once("..") {
                Some((low, high)) => Node::Range(low.parse().unwrap(), high.parse().unwrap()),
                None => Node::Class(name),
            }
        }
        '(' => parse_choices(source, Some(')')),
        '[' => Node::Optional(parse_choices(source, Some(']')).into()),
        '{' => {
            let body = parse_choices(source, Some('}'));
            let limit = source.next_if_eq(&'*').map(|_| {
                let digits = std::iter::from_fn(|| source.next_if(char::is_ascii_digit));
                digits.collect::<String>().parse().unwrap()
            });
            Node::Repeat(body.into(), limit.unwrap_or(DEFAULT_REPEATS))
        }
        _ => Node::Text(first.to_string().into_bytes()),
    }
}

/// Parsed templates, by their text.
#[derive(Default)]
pub struct Grammar(HashMap<&'static str, Rc<Node>>);

impl Grammar {
    fn parsed(&mut self, text: &'static str) -> Rc<Node> {
        let parse = || Rc::new(parse_choices(&mut text.chars().peekable(), None));
        Rc::clone(self.0.entry(text).or_insert_with(parse))
    }
}

/// One drawing from a template.
pub struct Draw<'a> {
    grammar: &'a mut Grammar,
    rng: &'a mut Rng,
    family: &'a Family,
    /// The families whose keys may be named.
    company: &'a [&'static Family],
    commands: Vec<Words>,
    in_word: bool,
    first_key: Option<String>,
    /// Where a `<n>` waits for its number.
    count_at: Option<usize>,
}

impl<'a> Draw<'a> {
    pub fn commands(
        text: &'static str,
        grammar: &'a mut Grammar,
        rng: &'a mut Rng,
        family: &'a Family,
        company: &'a [&'static Family],
    ) -> Vec<Words> {
        let root = grammar.parsed(text);
        let (commands, first_key, count_at) = (vec![Vec::new()], None, None);
        let mut draw =
            Draw { grammar, rng, family, company, commands, in_word: false, first_key, count_at };
        draw.node(&root);
        draw.commands
    }

    fn node(&mut self, node: &Node) {
        match node {
            Node::Text(text) => self.text(text),
            Node::Space => self.in_word = false,
            Node::NextCommand => {
                self.commands.push(Vec::new());
                self.in_word = false;
            }
            Node::Class(name) => self.class(name),
            Node::Range(low, high) => {
                let number = self.rng.i64(low..=high);
                self.text(number.to_string().as_bytes());
            }
            Node::OneOf(choices) => {
                choices[self.rng.usize(..choices.len())].iter().for_each(|node| self.node(node));
            }
            Node::Optional(body) if self.rng.u8(..5) < 2 => self.node(body),
            Node::Optional(_) => {}
            Node::Repeat(body, limit) => self.repeat(body, *limit),
        }
    }

    fn repeat(&mut self, body: &Node, limit: usize) {
        let count = self.rng.usize(1..=limit);
        if let Some(index) = self.count_at.take() {
            self.words()[index] = count.to_string().into_bytes();
        }
        for _ in 0..count {
            self.in_word = false;
            self.node(body);
        }
    }

    fn class(&mut self, name: &str) {
        match name {
            "key" if self.rng.u8(..12) > 0 => self.key(self.family.name),
            "key" | "anykey" => {
                let family = self.company[self.rng.usize(..self.company.len())];
                self.key(family.name);
            }
            "same" => self.text(self.first_key.clone().expect("a key before <same>").as_bytes()),
            "n" => {
                self.count_at = Some(self.words().len());
                self.text(b"1");
            }
            _ => {
                let class = self.family.classes.iter().chain(CLASSES).find(|class| class.0 == name);
                let node = self.grammar.parsed(class.unwrap_or_else(|| panic!("no <{name}>")).1);
                self.node(&node);
            }
        }
    }

    fn key(&mut self, prefix: &str) {
        let key = format!("{prefix}:{}", self.rng.u32(..KEYS_PER_FAMILY));
        self.text(key.as_bytes());
        self.first_key.get_or_insert(key);
    }

    fn text(&mut self, text: &[u8]) {
        if !std::mem::replace(&mut self.in_word, true) {
            self.words().push(Vec::new());
        }
        self.words().last_mut().unwrap().extend_from_slice(text);
    }

    fn words(&mut self) -> &mut Words {
        self.commands.last_mut().unwrap()
    }
}

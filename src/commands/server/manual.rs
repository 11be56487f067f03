//! COMMAND DOCS, made from each command's declaration. redis-cli builds its hints from this.

use super::catalogue::statuses;
use super::syntax::{self, Argument, Shape};
use crate::command::Command;
use crate::resp::Reply;

/// What the declarations call keys, besides names that end in `key`.
const KEY_NAMES: &str = "source destination src dst key1 key2";
const INTEGER_NAMES: &str = "bit client-id count cursor db decrement end expansion index index1 index2 len limit \
    maxage milliseconds numfields numids numkeys numlocal numreplicas offset port protover rank seconds slot ttl";
const DOUBLE_NAMES: &str = "error_rate height latitude longitude radius score weight width";

pub fn document(commands: &[&Command], reply: &mut Reply) {
    reply.map(commands.len());
    for command in commands {
        let arguments = syntax::parse(command.syntax);
        reply.bulk(command.name);
        reply.map(
            3 + usize::from(!arguments.is_empty()) + usize::from(!command.subcommands.is_empty()),
        );
        for word in ["summary", command.summary, "since", command.since, "group", command.group] {
            reply.bulk(word);
        }
        if !arguments.is_empty() {
            Writer { command, keys_written: 0, reply }.arguments(&arguments);
        }
        if !command.subcommands.is_empty() {
            reply.bulk("subcommands");
            document(&command.subcommands, reply);
        }
    }
}

struct Writer<'a> {
    command: &'a Command,
    keys_written: usize,
    reply: &'a mut Reply,
}

impl Writer<'_> {
    fn arguments(&mut self, arguments: &[Argument]) {
        self.reply.bulk("arguments");
        self.reply.array(arguments.len());
        arguments.iter().for_each(|argument| self.argument(argument));
    }

    fn argument(&mut self, argument: &Argument) {
        let (name, kind) = (name_of(argument), self.kind_of(argument));
        let parts = match &argument.shape {
            Shape::Choice(parts) | Shape::Block(parts) => Some(parts),
            _ => None,
        };
        let mut texts = vec![("name", &*name), ("type", kind)];
        texts.extend(parts.is_none().then_some(("display_text", &*name)));
        texts.extend(argument.token.map(|token| ("token", token)));
        let flags = [
            ("optional", argument.is_optional),
            ("multiple", argument.repeats),
            ("multiple_token", argument.repeats_token),
        ];
        let has_flags = argument.is_optional || argument.repeats;
        let extras = [kind == "key", has_flags, parts.is_some()];
        self.reply.map(texts.len() + extras.iter().filter(|&&is_there| is_there).count());
        for (field, text) in texts {
            self.reply.bulk(field);
            self.reply.bulk(text);
        }
        if kind == "key" {
            self.reply.bulk("key_spec_index");
            self.reply.count(self.keys_written.min(self.command.key_specs.len() - 1));
            self.keys_written += 1;
        }
        if has_flags {
            self.reply.bulk("flags");
            statuses(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag), self.reply);
        }
        if let Some(parts) = parts {
            self.arguments(parts);
        }
    }

    fn kind_of(&self, argument: &Argument) -> &'static str {
        let is_among = |names: &str, name| names.split_whitespace().any(|known| known == name);
        let has_keys = !self.command.key_specs.is_empty();
        match argument.shape {
            Shape::Token => "pure-token",
            Shape::Choice(_) => "oneof",
            Shape::Block(_) => "block",
            Shape::Value(name)
                if has_keys && (name.ends_with("key") || is_among(KEY_NAMES, name)) =>
            {
                "key"
            }
            Shape::Value(name) if name.starts_with("unix-time") => "unix-time",
            Shape::Value(name) if is_among(INTEGER_NAMES, name) => "integer",
            Shape::Value(name) if is_among(DOUBLE_NAMES, name) => "double",
            Shape::Value("pattern") => "pattern",
            Shape::Value(_) => "string",
        }
    }
}

/// A group without a token is named after its parts.
fn name_of(argument: &Argument) -> String {
    match (&argument.shape, argument.token) {
        (Shape::Value(name), _) => name.to_string(),
        (Shape::Choice(parts) | Shape::Block(parts), None) => {
            parts.iter().map(name_of).collect::<Vec<_>>().join("-")
        }
        (_, token) => token.unwrap_or_default().to_lowercase(),
    }
}

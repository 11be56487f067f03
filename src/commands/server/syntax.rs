//! Reading a command's syntax, as a manual writes it, into a tree of arguments.
//!
//! `WORD` is a token and `word` a value; `[a]` is optional and `<a>` a group; `a | b` is a choice;
//! and `a b [a b ...]`, `[a b ...]` and `<a | b> ...` repeat. Any text gives some tree.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Argument {
    pub shape: Shape,
    pub token: Option<&'static str>,
    pub is_optional: bool,
    pub repeats: bool,
    /// The token comes again with each repetition.
    pub repeats_token: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    /// Nothing but the token.
    #[default]
    Token,
    Value(&'static str),
    Choice(Vec<Argument>),
    Block(Vec<Argument>),
}

const BRACKETS: [char; 5] = ['[', ']', '<', '>', '|'];

pub fn parse(mut syntax: &'static str) -> Vec<Argument> {
    match choice(&mut syntax) {
        Argument { shape: Shape::Token, token: None, .. } => Vec::new(),
        Argument {
            shape: Shape::Block(parts),
            token: None,
            repeats: false,
            is_optional: false,
            ..
        } => parts,
        only => vec![only],
    }
}

fn next_word(text: &mut &'static str) -> Option<&'static str> {
    *text = text.trim_start();
    let end = text.find(|c| c == ' ' || BRACKETS.contains(&c)).unwrap_or(text.len()).max(1);
    let (word, rest) = text.split_at_checked(end)?;
    *text = rest;
    Some(word)
}

/// Reads up to and including the closing bracket.
fn choice(text: &mut &'static str) -> Argument {
    let (mut options, mut parts, mut repeats) = (Vec::new(), Vec::new(), false);
    while let Some(word) = next_word(text).filter(|word| !matches!(*word, "]" | ">")) {
        match word {
            "|" => options.push(sequence(std::mem::take(&mut parts), std::mem::take(&mut repeats))),
            "..." => repeats = true,
            "<" => parts.push(choice(text)),
            "[" => add_optional(&mut parts, choice(text)),
            _ if word.bytes().any(|byte| byte.is_ascii_lowercase()) => {
                parts.push(Argument { shape: Shape::Value(word), ..Argument::default() });
            }
            _ => {
                parts.push(Argument { token: Some(word.trim_matches('"')), ..Argument::default() })
            }
        }
    }
    options.push(sequence(parts, repeats));
    group(options, Shape::Choice)
}

/// Adds `[optional]`, unless it only says that what is before it repeats.
fn add_optional(parts: &mut Vec<Argument>, optional: Argument) {
    let repeated_from = (0..parts.len()).filter(|_| optional.repeats).find(|&from| {
        let earlier = sequence(parts[from..].to_vec(), true);
        earlier == optional
    });
    match repeated_from {
        Some(from) => parts.splice(from.., [optional]).for_each(drop),
        None => parts.push(Argument { is_optional: true, ..optional }),
    }
}

fn sequence(parts: Vec<Argument>, repeats: bool) -> Argument {
    // A token belongs to what follows it.
    let mut joined: Vec<Argument> = Vec::new();
    for mut part in parts {
        let takes_token = part.token.is_none() && !part.is_optional;
        let is_bare =
            |last: &mut Argument| takes_token && last.shape == Shape::Token && !last.is_optional;
        if let Some(bare) = joined.pop_if(is_bare) {
            part.token = bare.token;
        }
        joined.push(part);
    }
    let mut whole = group(joined, Shape::Block);
    whole.repeats |= repeats;
    whole.repeats_token |= repeats && whole.token.is_some();
    whole
}

fn group(mut parts: Vec<Argument>, shape: fn(Vec<Argument>) -> Shape) -> Argument {
    match parts.len() {
        0 | 1 => parts.pop().unwrap_or_default(),
        _ => Argument { shape: shape(parts), ..Argument::default() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch(argument: &Argument) -> String {
        let all =
            |parts: &[Argument], glue| parts.iter().map(sketch).collect::<Vec<_>>().join(glue);
        let body = match &argument.shape {
            Shape::Token => String::new(),
            Shape::Value(name) => name.to_string(),
            Shape::Choice(parts) => format!("({})", all(parts, "|")),
            Shape::Block(parts) => format!("{{{}}}", all(parts, " ")),
        };
        let marks =
            [("+", argument.repeats), ("+", argument.repeats_token), ("?", argument.is_optional)];
        let marks: String =
            marks.iter().filter(|(_, is_set)| *is_set).map(|(mark, _)| *mark).collect();
        format!("{}{body}{marks}", argument.token.unwrap_or_default())
    }

    #[test]
    fn the_manuals_notation_becomes_a_tree() {
        for (syntax, expected) in [
            ("", ""),
            ("key [key ...]", "key+"),
            ("[section [section ...]]", "section+?"),
            (
                "key [NX | EX seconds] score member [score member ...]",
                "key (NX|EXseconds)? {score member}+",
            ),
            ("key [LIMIT offset count] [WEIGHTS w [w ...]]", "key {LIMIToffset count}? WEIGHTSw+?"),
            ("key [GET pattern [GET pattern ...]]", "key GETpattern++?"),
            ("STREAMS key [key ...] id [id ...]", "STREAMSkey+ id+"),
            ("[AGGREGATE <SUM | MIN>] <* | id>", "AGGREGATE(SUM|MIN)? (*|id)"),
            ("<host port | NO ONE>", "({host port}|{NO ONE})"),
        ] {
            assert_eq!(parse(syntax).iter().map(sketch).collect::<Vec<_>>().join(" "), expected);
        }
    }
}

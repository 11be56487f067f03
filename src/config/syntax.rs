//! The spellings of one-word values, with Redis's messages for wrong ones.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::util::number::parse_i64;
use crate::util::os_error_text;

pub(super) type Words = [Vec<u8>];
pub(super) type Outcome<T = ()> = Result<T, String>;

pub(super) const WRONG_COUNT: &str = "wrong number of arguments";
pub(super) const INT: i128 = i32::MAX as i128;
pub(super) const LONG: i128 = i64::MAX as i128;
pub(super) const PORT: Integer = Integer(0, 65535);
pub(super) const TEXT: Text = Text(|_| Ok(()));

/// How a value of type `T` is read and shown.
pub(super) trait Syntax<T> {
    fn takes_many_words(&self) -> bool {
        false
    }
    fn parse(&self, words: &Words, value: &mut T) -> Outcome;
    fn show(&self, value: &T) -> Vec<u8>;
}

pub(super) fn one(words: &Words) -> Outcome<&[u8]> {
    match words {
        [word] => Ok(word),
        _ => Err(WRONG_COUNT.into()),
    }
}

pub(super) fn text(word: &[u8]) -> Outcome<String> {
    String::from_utf8(word.to_vec()).map_err(|_| "argument must be UTF-8 text".into())
}

pub(super) fn require(holds: bool, message: &str) -> Outcome {
    if holds { Ok(()) } else { Err(message.into()) }
}

/// The position of `word` among `names`, in any case.
pub(super) fn choose(names: &[&str], word: &[u8]) -> Outcome<usize> {
    let found = names.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(word));
    found.ok_or_else(|| format!("argument(s) must be one of the following: {}", names.join(", ")))
}

/// Digits and a unit: `1k` is 1000 and `1kb` is 1024.
pub(super) fn memory_bytes(word: &[u8]) -> Option<u64> {
    let (digits, unit) = word.split_at(word.iter().take_while(|b| b.is_ascii_digit()).count());
    let scale = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"m" => 1_000_000,
        b"g" => 1_000_000_000,
        b"kb" => 1 << 10,
        b"mb" => 1 << 20,
        b"gb" => 1 << 30,
        _ => return None,
    };
    let push = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    Some(digits.iter().fold(0, push).saturating_mul(scale))
}

fn within<T: TryFrom<i128>>(number: i128, min: i128, max: i128) -> Outcome<T> {
    let fitted = T::try_from(number).ok().filter(|_| (min..=max).contains(&number));
    fitted.ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

pub(super) struct YesNo;

impl Syntax<bool> for YesNo {
    fn parse(&self, words: &Words, value: &mut bool) -> Outcome {
        let choice = choose(&["no", "yes"], one(words)?);
        *value = choice.map_err(|_| "argument must be 'yes' or 'no'")? == 1;
        Ok(())
    }

    fn show(&self, value: &bool) -> Vec<u8> {
        if *value { "yes" } else { "no" }.into()
    }
}

/// A decimal between two bounds.
pub(super) struct Integer(pub i128, pub i128);

impl<T: TryFrom<i128> + ToString> Syntax<T> for Integer {
    fn parse(&self, words: &Words, value: &mut T) -> Outcome {
        let number = parse_i64(one(words)?).ok_or("argument couldn't be parsed into an integer")?;
        *value = within(number.into(), self.0, self.1)?;
        Ok(())
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A size with an optional unit, between two bounds.
pub(super) struct Memory(pub i128, pub i128);

impl<T: TryFrom<i128> + ToString> Syntax<T> for Memory {
    fn parse(&self, words: &Words, value: &mut T) -> Outcome {
        let bytes = memory_bytes(one(words)?).ok_or("argument must be a memory value")?;
        *value = within(bytes.into(), self.0, self.1)?;
        Ok(())
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A count that is moved into its bounds instead of being refused.
pub(super) struct Clamped(pub u32, pub u32);

impl Syntax<u32> for Clamped {
    fn parse(&self, words: &Words, value: &mut u32) -> Outcome {
        Integer(0, INT).parse(words, value)?;
        *value = (*value).clamp(self.0, self.1);
        Ok(())
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A size that is raised to a floor.
pub(super) struct AtLeast(pub usize);

impl Syntax<usize> for AtLeast {
    fn parse(&self, words: &Words, value: &mut usize) -> Outcome {
        Memory(1, LONG).parse(words, value)?;
        *value = self.0.max(*value);
        Ok(())
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        value.to_string().into()
    }
}

/// File permissions in octal.
pub(super) struct Mode;

impl Syntax<u32> for Mode {
    fn parse(&self, words: &Words, value: &mut u32) -> Outcome {
        *value = u32::from_str_radix(&text(one(words)?)?, 8)
            .map_err(|_| "argument couldn't be parsed as an octal number")?;
        require(*value <= 0o777, "argument must be between 0 and 777 inclusive")
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into()
    }
}

/// Text that passes a check.
pub(super) struct Text(pub fn(&str) -> Outcome);

impl Syntax<String> for Text {
    fn parse(&self, words: &Words, value: &mut String) -> Outcome {
        *value = text(one(words)?)?;
        self.0(value)
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

pub(super) const DB_FILE: Text =
    Text(|name| require(is_base_name(name), "dbfilename can't be a path, just a filename"));
pub(super) const JOURNAL_FILE: Text = Text(|name| {
    require(!name.is_empty(), "appendfilename can't be empty")?;
    require(is_base_name(name), "appendfilename can't be a path, just a filename")
});
pub(super) const JOURNAL_DIR: Text = Text(|name| {
    require(!name.is_empty(), "appenddirname can't be empty")?;
    require(is_base_name(name), "appenddirname can't be a path, just a dirname")
});
pub(super) const HOST_NAME: Text = Text(host_name);
pub(super) const HOST_OR_IP: Text =
    Text(|host| if host.parse::<std::net::IpAddr>().is_ok() { Ok(()) } else { host_name(host) });
/// It is written into the comma-separated fields of nodes.conf.
pub(super) const NODE_NAME: Text = Text(|name| {
    let fits = |c: char| !c.is_control() && !" !#$%&()*+,;<=>?@[]^{|}~\"'\\".contains(c);
    require(name.chars().all(fits), "Announced human node name contained invalid character")
});

fn is_base_name(name: &str) -> bool {
    !name.contains(['/', '\\'])
}

fn host_name(name: &str) -> Outcome {
    require(name.len() < 256, "Hostnames must be less than 256 characters")?;
    require(
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.'),
        "Hostnames may only contain alphanumeric characters, hyphens or dots",
    )
}

/// Any bytes.
pub(super) struct Bytes;

impl Syntax<Vec<u8>> for Bytes {
    fn parse(&self, words: &Words, value: &mut Vec<u8>) -> Outcome {
        *value = one(words)?.to_vec();
        Ok(())
    }

    fn show(&self, value: &Vec<u8>) -> Vec<u8> {
        value.clone()
    }
}

/// One of some words, for a setting that nothing reads.
pub(super) struct OneOf(pub &'static [&'static str]);

impl Syntax<&'static str> for OneOf {
    fn parse(&self, words: &Words, value: &mut &'static str) -> Outcome {
        *value = self.0[choose(self.0, one(words)?)?];
        Ok(())
    }

    fn show(&self, value: &&'static str) -> Vec<u8> {
        (*value).into()
    }
}

/// Any of some words, likewise.
pub(super) struct SomeOf(pub &'static [&'static str]);

impl Syntax<Vec<&'static str>> for SomeOf {
    fn takes_many_words(&self) -> bool {
        true
    }

    fn parse(&self, words: &Words, value: &mut Vec<&'static str>) -> Outcome {
        choose(self.0, words.first().map_or(&[], Vec::as_slice))?;
        *value =
            words.iter().map(|word| Ok(self.0[choose(self.0, word)?])).collect::<Outcome<_>>()?;
        Ok(())
    }

    fn show(&self, value: &Vec<&'static str>) -> Vec<u8> {
        value.join(" ").into()
    }
}

/// A directory that exists. A relative one starts from the previous value, as `cd` does.
pub(super) struct Directory;

impl Syntax<PathBuf> for Directory {
    fn parse(&self, words: &Words, value: &mut PathBuf) -> Outcome {
        let path = one(words)?;
        require(!path.is_empty(), "No such file or directory")?;
        let found = value.join(OsStr::from_bytes(path)).canonicalize();
        *value = found.map_err(|error| os_error_text(&error))?;
        require(value.is_dir(), "Not a directory")
    }

    fn show(&self, value: &PathBuf) -> Vec<u8> {
        value.as_os_str().as_bytes().to_vec()
    }
}

//! Checking a native function's arguments, with the errors of Lua's own libraries.

use super::{Index, Kind, Lua, Native, Outcome, Raised};

/// As much of `bytes` as C would see.
pub fn before_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

impl<'a> Lua<'a> {
    /// An error that starts with the position of the calling Lua code.
    #[cold]
    pub fn error(self, message: impl AsRef<[u8]>) -> Raised {
        self.push_position();
        self.push_bytes(
            [self.pin_strings().bytes(-1).unwrap_or_default(), message.as_ref()].concat(),
        );
        Raised
    }

    #[cold]
    pub fn argument_error(self, at: Index, problem: &str) -> Raised {
        let name = self.call_frame(0).and_then(|frame| frame.name);
        self.error(format!(
            "bad argument #{at} to '{}' ({problem})",
            name.as_deref().unwrap_or("?")
        ))
    }

    #[cold]
    pub fn kind_error(self, at: Index, expected: Kind) -> Raised {
        let problem = format!("{} expected, got {}", expected.name(), self.kind(at).name());
        self.argument_error(at, &problem)
    }

    #[inline]
    pub fn require(self, condition: bool, at: Index, problem: &str) -> Outcome {
        if condition { Ok(()) } else { Err(self.argument_error(at, problem)) }
    }

    #[inline]
    pub fn check_kind(self, at: Index, kind: Kind) -> Outcome {
        if self.kind(at) == kind { Ok(()) } else { Err(self.kind_error(at, kind)) }
    }

    #[inline]
    pub fn check_number(self, at: Index) -> Outcome<f64> {
        let number = self.number(at);
        if number != 0.0 || self.is_numeric(at) {
            Ok(number)
        } else {
            Err(self.kind_error(at, Kind::Number))
        }
    }

    /// Truncated to 32 bits, as Lua's libraries do.
    #[inline]
    pub fn check_int(self, at: Index) -> Outcome<i32> {
        self.check_number(at).map(|number| truncate(number) as i32)
    }

    #[inline]
    pub fn int_or(self, at: Index, default: i32) -> Outcome<i32> {
        if self.is_given(at) { self.check_int(at) } else { Ok(default) }
    }

    #[inline]
    pub fn is_given(self, at: Index) -> bool {
        !matches!(self.kind(at), Kind::Absent | Kind::Nil)
    }

    /// Adds a function to the table on top.
    pub fn define(self, name: &str, function: impl Native) {
        self.push_closure(function, 0);
        self.set_field(name);
    }

    /// Adds a string to the table on top.
    pub fn define_text(self, name: &str, text: impl AsRef<[u8]>) {
        self.push_bytes(text);
        self.set_field(name);
    }

    /// Gives one result, a number.
    pub fn give(self, number: impl Into<f64>) -> Outcome<i32> {
        self.push_number(number);
        Ok(1)
    }

    /// Gives one result, a string.
    pub fn give_bytes(self, bytes: impl AsRef<[u8]>) -> Outcome<i32> {
        self.push_bytes(bytes);
        Ok(1)
    }
}

/// C's cast to `long long` on x86-64, where anything out of range becomes the minimum.
#[inline]
pub fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// The integer that `number` is, if it is one.
#[inline]
pub fn exact_integer(number: f64) -> Option<i64> {
    Some(truncate(number)).filter(|&integer| integer as f64 == number)
}

/// The integer that `%.14g` would print in full, which is how Lua prints numbers.
#[inline]
pub fn short_integer(number: f64) -> Option<i64> {
    let is_minus_zero = number == 0.0 && number.is_sign_negative();
    exact_integer(number).filter(|_| number.abs() < 1e14 && !is_minus_zero)
}

//! Small pieces with no dependency on the rest of the crate.

pub mod allocator;
pub mod background;
pub mod byte_list;
pub mod clock;
pub mod episodes;
mod float_literal;
pub mod fs;
pub mod glob;
mod grisu;
pub mod long_double;
pub mod memory;
pub mod metric;
pub mod number;
pub mod redaction;
pub mod slot;
pub mod sync;
pub mod waker;
pub mod words;

/// An error as `strerror` words it, which is how Redis's replies quote it.
pub fn os_error_text(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

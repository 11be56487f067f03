//! The Redis protocol: requests in, replies out, and the errors that commands share.

mod args;
mod error;
mod frame;
mod reply;
pub mod request;
mod shared;

pub use args::{Arg, Args, Options};
pub use error::{Error, Result};
pub use frame::Frame;
pub use reply::{Mark, Protocol, Reply, encode_command};
pub use shared::{SharedBytes, SharedSlice};

//! The primitives of the sequencer and the waker. `tests/interleavings.rs` builds those two against
//! a module of this name that holds a model checker's instead.

pub use std::sync::Mutex;
pub use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, Ordering};

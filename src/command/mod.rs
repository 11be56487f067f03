//! What is known of a command before it runs: its declaration, its keys, its shards and its admission.
//!
//! Routing and admission read only the request and an immutable [`RoutingState`], so a reactor plans a
//! batch without holding a shard. The handlers are in `commands`.

pub mod admission;
pub mod key_spec;
pub mod redaction;
pub mod route;
pub mod routing_state;
pub mod shard_set;
pub mod slots;
pub mod spec;
pub mod table;

pub use admission::{admits_all, check_routing_admission};
pub use key_spec::{BeginSearch, FindKeys, KeyFlags, KeySpec};
pub use redaction::redact;
pub use route::{Route, Router};
pub use routing_state::{ExpiredKeys, Pause, RoutingState};
pub use shard_set::ShardSet;
pub use slots::{Endpoint, NodeKey, SlotMap, Transfer, convert_script_error, is_redirection};
pub use spec::{Command, ExclusiveHandler, Flags, Handler, LockScope, Merge};
pub use table::CommandTable;

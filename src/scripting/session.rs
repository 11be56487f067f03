//! What a VM's native functions remember between calls.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use super::libraries::json::{Settings, SharedSettings};
use super::lua::CallFrame;
use super::register::Loading;
use crate::resp::Protocol;

#[derive(Default)]
pub struct Session {
    /// The addresses of the read-only tables.
    pub read_only: OnceCell<Vec<usize>>,
    /// Set while a library's top level runs.
    pub loading: RefCell<Option<Loading>>,
    pub commands: Cell<u32>,
    pub shared_json: Arc<SharedSettings>,
    /// The rest is put back after each script.
    pub protocol: Cell<Protocol>,
    /// Once the script has used `cjson`: `shared_json` at that time, and with the script's changes.
    pub json: Cell<Option<[Settings; 2]>>,
    pub killed: Cell<bool>,
    /// Whether the script touched the collector or the hook, or made a userdata.
    pub needs_tidying: Cell<bool>,
    /// Where the error that ended the script was raised.
    pub failed_at: Cell<Option<CallFrame>>,
}

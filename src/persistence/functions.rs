//! Function libraries, which snapshots store as source code.

use std::sync::Arc;

use crate::db::{Exclusive, ServerHandle};
use crate::resp::Result;
use crate::scripting::{RestorePolicy, Scripting};

pub fn sources(shared: &ServerHandle) -> Vec<Arc<[u8]>> {
    let libraries = shared.services.scripting.functions.libraries();
    libraries.iter().map(|library| Arc::clone(&library.source)).collect()
}

/// Atomically replaces all libraries with `sources`.
pub fn replace(cx: &mut Exclusive, sources: &[Vec<u8>]) -> Result<()> {
    Scripting::restore_libraries(cx, sources, RestorePolicy::Flush)
}

/// Atomically adds the libraries in `sources`. A name conflict is an error unless `replaces` is
/// set.
pub fn add(cx: &mut Exclusive, sources: &[Vec<u8>], replaces: bool) -> Result<()> {
    let routing = if replaces { RestorePolicy::Replace } else { RestorePolicy::Append };
    Scripting::restore_libraries(cx, sources, routing)
}

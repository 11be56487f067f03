//! Detects operations that cluster mode rejects. A standalone server can count them, to show
//! whether its clients would work with a cluster.

use std::cell::Cell;

use crate::command::RoutingState;
use crate::db::{Context, Nesting};
use crate::resp::{Error, Result};
use crate::util::slot::slot_of;

/// The observations for the running command, transaction or script.
#[derive(Default)]
pub struct CompatibilityState {
    slot: Option<u16>,
    is_refusable: Cell<bool>,
}

impl RoutingState {
    #[inline]
    pub fn samples_cluster_compatibility(&self) -> bool {
        self.config.cluster_compatibility_sample_ratio > 0
    }
}

/// Reports an operation that cluster mode does not allow. In cluster mode, returns the result
/// of `get_error`.
pub fn reject_in_cluster_mode(cx: &Context, get_error: impl FnOnce() -> Error) -> Result<()> {
    if cx.config().cluster_enabled {
        return Err(get_error());
    }
    cx.execution.compatibility.is_refusable.set(cx.routing().samples_cluster_compatibility());
    Ok(())
}

/// Called after a command with these `keys` has run.
pub fn sample_cluster_compatibility(cx: &mut Context, keys: &[&[u8]]) {
    let (state, mut own_slot) = (&mut cx.execution.compatibility, None);
    // Each command of a script may use a different slot.
    let slot = if cx.nesting.contains(Nesting::SCRIPT) { &mut own_slot } else { &mut state.slot };
    let is_crossed = keys.iter().map(|key| slot_of(key)).any(|it| *slot.get_or_insert(it) != it);
    *state.is_refusable.get_mut() |= is_crossed;
    if !cx.nesting.intersects(Nesting::TRANSACTION | Nesting::SCRIPT)
        && std::mem::take(state).is_refusable.get()
    {
        let (ratio, shard) = (cx.config().cluster_compatibility_sample_ratio, cx.home_shard());
        shard.stats.cluster_incompatibilities += u64::from(shard.rng.u32(..100) < ratio);
    }
}

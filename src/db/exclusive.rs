//! Exclusive access as a type: only a holder of every shard can write the global state.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::execution_state::ActiveConsumers;
use super::{Context, GlobalState};
use crate::command::RoutingState;
use crate::keyspace::AccessClock;

/// A [`Context`] that holds every shard. A handler declared with `Command::exclusive` receives one, as
/// does a `Task::exclusive`.
#[repr(transparent)]
pub struct Exclusive<'a>(Context<'a>);

impl<'a> Context<'a> {
    /// Returns exclusive access if every shard is held.
    #[inline]
    pub fn try_exclusive(&mut self) -> Option<&mut Exclusive<'a>> {
        // SAFETY: `Exclusive` is a transparent wrapper of `Context`, and the result borrows `self`.
        self.guard.holds_all().then(|| unsafe { &mut *std::ptr::from_mut(self).cast() })
    }

    /// As [`Context::try_exclusive`], for a caller that routing has given every shard. Panics otherwise.
    pub fn expect_exclusive(&mut self) -> &mut Exclusive<'a> {
        self.try_exclusive().expect("the caller was routed to every shard")
    }
}

impl Exclusive<'_> {
    pub fn global_mut(&mut self) -> &mut GlobalState {
        self.0.guard.global_mut()
    }

    /// Starts a new epoch: work planned under the old policy is planned again.
    pub fn update_routing<T>(&mut self, change: impl FnOnce(&mut RoutingState) -> T) -> T {
        let cx = &mut self.0;
        let (shared, global) = (cx.shared, cx.guard.global_mut());
        let routing = Arc::make_mut(&mut global.routing);
        let result = change(routing);
        routing.epoch += 1;
        cx.access = AccessClock::new(&routing.config, cx.now_ms);
        cx.execution.consumers = ActiveConsumers::of(routing);
        if global.is_live {
            shared.publish_routing(&global.routing);
        }
        result
    }
}

impl<'a> Deref for Exclusive<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.0
    }
}

impl DerefMut for Exclusive<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

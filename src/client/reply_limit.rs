//! How much output a client may have: `client-output-buffer-limit` and `maxmemory-clients`.

use std::sync::atomic::Ordering::Relaxed;

use super::{ClientFlags, ClientState};
use crate::command::RoutingState;
use crate::config::OutputLimit;
use crate::db::Context;

/// The maximum pending input, and output, of an unauthenticated client.
const MAX_UNAUTHENTICATED_BYTES: usize = 1 << 20;

impl RoutingState {
    /// Returns the `client-output-buffer-limit` for a client in `client_state`.
    #[inline]
    pub fn get_output_limit(&self, client_state: ClientState) -> OutputLimit {
        let limits = &self.config.client_output_buffer_limit;
        match client_state.flags {
            flags if flags.contains(ClientFlags::REPLICA) => self.config.replica_output_limit(),
            flags if flags.contains(ClientFlags::SUBSCRIBED) => limits.pubsub,
            _ if self.needs_auth(client_state) => {
                OutputLimit { hard_bytes: MAX_UNAUTHENTICATED_BYTES, ..limits.normal }
            }
            _ => limits.normal,
        }
    }

    /// Returns whether a client in `client_state` may have `input_bytes` pending.
    #[inline]
    pub fn allows_input(&self, client_state: ClientState, input_bytes: usize) -> bool {
        input_bytes <= self.config.client_query_buffer_limit
            && (input_bytes <= MAX_UNAUTHENTICATED_BYTES || !self.needs_auth(client_state))
    }

    /// Returns `maxmemory-clients` in bytes, if it applies to a client in `client_state`.
    #[inline]
    pub fn get_client_memory_limit(&self, client_state: ClientState) -> Option<usize> {
        Some(self.config.maxmemory_clients.bytes(self.config.maxmemory)).filter(|&bytes| {
            bytes > 0 && !client_state.flags.intersects(ClientFlags::NEVER_EVICTED)
        })
    }

    /// Returns the unsent bytes at which a client in `client_state` is disconnected immediately.
    #[inline]
    pub fn get_hard_output_limit(&self, client_state: ClientState) -> Option<usize> {
        let hard_bytes =
            Some(self.get_output_limit(client_state).hard_bytes).filter(|&bytes| bytes > 0);
        hard_bytes.into_iter().chain(self.get_client_memory_limit(client_state)).min()
    }
}

impl Context<'_> {
    /// Returns how many more bytes of replies disconnect the client, if it has a limit.
    #[inline]
    pub fn get_reply_allowance(&self) -> Option<usize> {
        let limit_bytes = self.routing().get_hard_output_limit(self.client_state)?;
        let discards_replies =
            self.client_state.flags.intersects(ClientFlags::NO_REPLIES | ClientFlags::SKIP_REPLY);
        let unsent_bytes = self.client.gauges.unsent_bytes.load(Relaxed);
        (!discards_replies).then(|| limit_bytes.saturating_sub(unsent_bytes))
    }
}

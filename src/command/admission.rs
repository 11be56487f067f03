//! Admission: the check that every command passes before it runs or is queued.
//!
//! It has no side effects, so a reactor can run it while planning. Errors have Redis's precedence.

use super::{Command, Flags, RoutingState};
use crate::client::{ClientFlags, ClientState};
use crate::resp::{Args, Error, Protocol, Result};

/// `flags` are the command's own. For EXEC they include those of the queued commands.
#[inline(always)]
pub fn check_routing_admission(
    routing: &RoutingState,
    client_state: ClientState,
    command: &Command,
    flags: Flags,
    args: Args,
) -> Result<()> {
    if client_state.flags.contains(ClientFlags::REPLAY) {
        return Ok(());
    }
    routing.authorize(client_state, command, args)?;
    if client_state.flags.contains(ClientFlags::IN_MULTI) && command.flags.contains(Flags::NO_MULTI)
    {
        return Err(Error::new("ERR Command not allowed inside a transaction"));
    }
    admit_by_flags(routing, client_state, command.name, flags)
}

/// Returns whether no command of this client can be rejected or postponed outside a transaction.
pub fn admits_all(routing: &RoutingState, client_state: ClientState) -> bool {
    let most_suspect = Flags::WRITE | Flags::READONLY | Flags::DENYOOM | Flags::MAY_REPLICATE;
    routing.authorizes_all(client_state)
        && admit_by_flags(routing, client_state, "", most_suspect).is_ok()
        && !routing.should_postpone(client_state, most_suspect)
}

#[inline(always)]
fn admit_by_flags(
    routing: &RoutingState,
    client_state: ClientState,
    name: &str,
    flags: Flags,
) -> Result<()> {
    if client_state.flags.contains(ClientFlags::OUT_OF_MEMORY) && flags.contains(Flags::DENYOOM) {
        return Err(Error::new("OOM command not allowed when used memory > 'maxmemory'."));
    }
    if let Some(rejection) = &routing.write_error
        && flags.intersects(Flags::WRITE | Flags::REPORTS_WRITE_ERROR)
    {
        return Err(rejection.clone());
    }
    if let Some(ban) = &routing.read_only_error
        && flags.contains(Flags::WRITE)
    {
        return Err(ban.clone());
    }
    if client_state.flags.contains(ClientFlags::SUBSCRIBED)
        && client_state.protocol == Protocol::Resp2
        && !flags.contains(Flags::ALLOW_SUBSCRIBED)
    {
        let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
        return Err(format!("ERR Can't execute '{name}': {allowed}").into());
    }
    if routing.is_stale && !flags.contains(Flags::STALE) {
        return Err(Error::new(
            "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
        ));
    }
    if routing.is_loading && !flags.contains(Flags::LOADING) {
        return Err(Error::new("LOADING Redis is loading the dataset in memory"));
    }
    if client_state.flags.intersects(ClientFlags::REPLICA | ClientFlags::MONITOR)
        && flags.intersects(Flags::READONLY | Flags::WRITE | Flags::MAY_REPLICATE)
    {
        return Err(Error::new("ERR Replica can't interact with the keyspace"));
    }
    match &routing.busy {
        Some(busy) if !flags.contains(Flags::ALLOW_BUSY) => Err(busy.clone()),
        _ => Ok(()),
    }
}

impl RoutingState {
    /// Returns whether a command with `flags` must wait until the client pause ends.
    #[inline]
    pub fn should_postpone(&self, client_state: ClientState, flags: Flags) -> bool {
        self.pause.is_some_and(|pause| {
            (pause.includes_reads || flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE))
                && !client_state.flags.contains(ClientFlags::REPLICA)
        })
    }
}

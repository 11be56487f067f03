//! Cluster mode: the node that serves each hash slot, and the resulting redirections.
//!
//! The planner checks only [`SlotMap::serves`]. Any other command goes to an exclusive batch and is
//! checked there, because the result for a migrating slot depends on which keys are present.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Command, Flags};
use crate::client::{ChannelKind, Client, ClientFlags, ClientState};
use crate::config::Config;
use crate::db::ServerHandle;
use crate::resp::{Error, Result};
use crate::util::slot::SlotSet;

pub const CROSS_SLOT: Error = Error::new("CROSSSLOT Keys in request don't hash to the same slot");
pub const TRY_AGAIN: Error = Error::new("TRYAGAIN Multiple keys request during rehashing of slot");
pub const DOWN: Error = Error::new("CLUSTERDOWN The cluster is down");
pub const DOWN_FOR_WRITES: Error =
    Error::new("CLUSTERDOWN The cluster is down and only accepts read commands");
pub const UNSERVED: Error = Error::new("CLUSTERDOWN Hash slot not served");

/// Identifies a cluster node until it is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKey(pub u16);

impl NodeKey {
    pub const ME: NodeKey = NodeKey(0);
}

/// The target or the source of a slot migration.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    To(NodeKey),
    From(NodeKey),
}

/// The address to which clients are redirected.
#[derive(PartialEq)]
pub struct Endpoint {
    pub host: Arc<str>,
    pub tcp_port: u16,
    pub tls_port: u16,
}

pub struct SlotMap {
    /// Indexed by slot.
    pub owners: Vec<Option<NodeKey>>,
    pub endpoints: BTreeMap<NodeKey, Endpoint>,
    pub transfers: BTreeMap<u16, Transfer>,
    pub master: Option<NodeKey>,
    pub is_up: bool,
    /// While the cluster is up: the slots of this node, or of its master, that are not migrating.
    pub settled: SlotSet,
    /// For CLUSTER SLOT-STATS.
    pub counts_costs: bool,
    /// Forwards a published message to the other nodes.
    pub relay: fn(&ServerHandle, ChannelKind, &[u8], &[u8]),
}

impl SlotMap {
    /// Returns whether commands with these `flags` and key `slots` can run here, regardless of
    /// which keys exist.
    #[inline]
    pub fn serves(
        &self,
        client_state: ClientState,
        flags: impl FnOnce() -> Flags,
        mut slots: impl Iterator<Item = u16>,
    ) -> bool {
        let Some(first) = slots.next() else { return true };
        let may_read = || {
            client_state.flags.contains(ClientFlags::READ_FROM_REPLICA)
                && !flags().intersects(Flags::HAS_EFFECTS)
        };
        (self.settled.contains(first)
            && slots.all(|slot| slot == first)
            && (self.master.is_none() || may_read()))
            || client_state.flags.contains(ClientFlags::REPLAY)
    }

    /// Returns whether this node or its master owns `slot`.
    pub fn covers(&self, slot: u16) -> bool {
        self.owners[usize::from(slot)] == Some(self.master.unwrap_or(NodeKey::ME))
    }

    /// Returns whether the keys of `slot` belong here: it is covered, or being imported.
    pub fn keeps(&self, slot: u16) -> bool {
        self.covers(slot) || matches!(self.transfers.get(&slot), Some(Transfer::From(_)))
    }

    pub fn owner(&self, slot: u16) -> Result<NodeKey> {
        self.owners[usize::from(slot)].ok_or(UNSERVED)
    }

    pub fn build_redirection(&self, code: &str, slot: u16, to: NodeKey, is_tls: bool) -> Error {
        let Endpoint { host, tcp_port, tls_port } = &self.endpoints[&to];
        format!("{code} {slot} {host}:{}", if is_tls { tls_port } else { tcp_port }).into()
    }

    /// Returns the MOVED error for `slot`, which is not migrating, unless this node can serve it.
    pub fn redirect_request(&self, slot: u16, may_use_replica: bool, is_tls: bool) -> Result<()> {
        match self.owner(slot)? {
            NodeKey::ME => Ok(()),
            owner if may_use_replica && Some(owner) == self.master => Ok(()),
            owner => Err(self.build_redirection("MOVED", slot, owner, is_tls)),
        }
    }
}

impl Client {
    pub fn uses_tls(&self, config: &Config) -> bool {
        self.peer.tcp.is_some_and(|(_, local)| local.port() == config.tls_port)
    }
}

pub fn is_redirection(error: &Error) -> bool {
    matches!(error.code(), b"MOVED" | b"ASK" | b"TRYAGAIN" | b"CROSSSLOT" | b"CLUSTERDOWN")
}

/// Converts a redirection into the error that a script's command reports.
pub fn convert_script_error(rejection: &Error, command: &Command) -> Error {
    let name = command.name;
    let attempt = match rejection.code() {
        b"CROSSSLOT" => {
            let what = "attempted to access keys that don't hash to the same slot";
            return format!("ERR Command '{name}' in script {what}").into();
        }
        b"TRYAGAIN" => {
            let reason = "because undeclared keys were accessed during rehashing of the slot";
            return format!("ERR Unable to execute command '{name}' in script {reason}").into();
        }
        _ if *rejection == DOWN => "execute a command while the cluster is down",
        _ if *rejection == DOWN_FOR_WRITES => {
            "execute a write command while the cluster is down and readonly"
        }
        _ if *rejection == UNSERVED => "access a slot not served",
        _ => "access a non local key in a cluster node",
    };
    format!("ERR Script attempted to {attempt}").into()
}

//! What an operator can ask of the machine, with Redis's refusals.

use std::net::IpAddr;

use super::gossip::BAN_SECONDS;
use super::{Key, ME, Machine, Transfer, Unsaved};
use crate::cluster::identity::{Address, NodeFlags, NodeId};
use crate::resp::{Error, Result};
use crate::util::slot::SlotSet;

const NOT_A_MASTER: Error = Error::new("ERR Target node is not a master");

impl Machine {
    fn find(&self, id: &[u8]) -> Option<Key> {
        self.nodes.find(NodeId::parse(id)?)
    }

    pub fn known(&self, id: &[u8]) -> Result<Key> {
        self.find(id).ok_or_else(|| Error::join(&[b"ERR Unknown node ", id]))
    }

    fn as_master(&self, key: Key) -> Result<Key> {
        if self.nodes[key].is(NodeFlags::REPLICA) { Err(NOT_A_MASTER) } else { Ok(key) }
    }

    pub fn meet(&mut self, ip: IpAddr, port: u16, bus_port: u16) {
        let address =
            Address::new(ip.to_string().into(), [port, 0, bus_port], self.config.tls_cluster);
        self.start_handshake(address, NodeFlags::MEET);
    }

    pub fn forget(&mut self, id: &[u8]) -> Result<()> {
        if NodeId::parse(id)
            .is_some_and(|id| self.nodes.find(id).is_none() && self.banned.contains_key(&id))
        {
            return Ok(());
        }
        match self.known(id)? {
            ME => Err(Error::new("ERR I tried hard but I can't forget myself...")),
            key if self.me().master == Some(key) => Err(Error::new("ERR Can't forget my master!")),
            key => {
                self.ban(key, BAN_SECONDS);
                Ok(())
            }
        }
    }

    pub fn replicate(&mut self, id: &[u8], has_keys: bool) -> Result<()> {
        let master = self.known(id)?;
        if master == ME {
            return Err(Error::new("ERR Can't replicate myself"));
        }
        if self.nodes[master].is(NodeFlags::REPLICA) {
            return Err(Error::new("ERR I can only replicate a master, not a replica."));
        }
        if self.me().is_master() && (has_keys || self.me().slot_count > 0) {
            return Err(Error::new(
                "ERR To set a master the node must be empty and without assigned slots.",
            ));
        }
        if self.me().master != Some(master) {
            self.follow(master);
        }
        Ok(())
    }

    /// Takes or gives up all of `slots`, or none.
    pub fn change_slots(
        &mut self,
        slots: impl Iterator<Item = u16>,
        is_taking: bool,
    ) -> Result<()> {
        let mut named = SlotSet::default();
        for slot in slots {
            let problem = match self.owners[usize::from(slot)] {
                Some(_) if is_taking => "is already busy",
                None if !is_taking => "is already unassigned",
                _ if named.contains(slot) => "specified multiple times",
                _ => {
                    named.insert(slot);
                    continue;
                }
            };
            return Err(format!("ERR Slot {slot} {problem}").into());
        }
        if is_taking && !self.me().is_master() {
            return Err(Error::new("ERR A replica cannot be given slots"));
        }
        for slot in named.iter() {
            self.transfers.remove(&slot);
            self.assign(slot, is_taking.then_some(ME));
        }
        Ok(())
    }

    pub fn open_transfer(&mut self, slot: u16, id: &[u8], is_import: bool) -> Result<()> {
        match (self.owners[usize::from(slot)] == Some(ME), is_import) {
            (true, true) => {
                return Err(format!("ERR I'm already the owner of hash slot {slot}").into());
            }
            (false, false) => {
                return Err(format!("ERR I'm not the owner of hash slot {slot}").into());
            }
            _ => {}
        }
        let other =
            self.find(id).ok_or_else(|| Error::join(&[b"ERR I don't know about node ", id]))?;
        let other = self.as_master(other)?;
        self.transfers
            .insert(slot, if is_import { Transfer::From(other) } else { Transfer::To(other) });
        self.changed(Unsaved::News);
        Ok(())
    }

    pub fn close_transfer(&mut self, slot: u16) {
        self.transfers.remove(&slot);
        self.changed(Unsaved::News);
    }

    pub fn give_slot(&mut self, slot: u16, id: &[u8], has_keys: bool) -> Result<()> {
        let owner = self.as_master(self.known(id)?)?;
        let is_leaving = self.owners[usize::from(slot)] == Some(ME) && owner != ME;
        if is_leaving && has_keys {
            let reason = "while I still hold keys for this hash slot.";
            return Err(
                format!("ERR Can't assign hashslot {slot} to a different node {reason}").into()
            );
        }
        self.assign(slot, Some(owner));
        match self.transfers.get(&slot) {
            Some(Transfer::To(_)) if !has_keys => self.close_transfer(slot),
            Some(Transfer::From(_)) if owner == ME => {
                self.close_transfer(slot);
                self.bump_epoch();
                self.announce(self.links_to_all());
            }
            _ => {}
        }
        if is_leaving && self.me().slot_count == 0 && self.config.cluster_allow_replica_migration {
            self.follow(owner);
        }
        Ok(())
    }

    /// For a slot of which a master has found keys at its start: no key may be out of reach.
    pub fn account_for_keys(&mut self, slot: u16) {
        match self.owners[usize::from(slot)] {
            Some(ME) => {}
            Some(owner) => {
                self.transfers.insert(slot, Transfer::From(owner));
                self.changed(Unsaved::News);
            }
            None => self.assign(slot, Some(ME)),
        }
    }

    pub fn set_config_epoch(&mut self, epoch: u64) -> Result<()> {
        if self.nodes.count() > 1 {
            return Err(Error::new(
                "ERR The user can assign a config epoch only when the node does not know any other node.",
            ));
        }
        if self.me().config_epoch != 0 {
            return Err(Error::new("ERR Node config epoch is already non-zero"));
        }
        (self.nodes[ME].config_epoch, self.current_epoch) = (epoch, self.current_epoch.max(epoch));
        self.changed(Unsaved::Promise);
        Ok(())
    }

    /// Leaves the cluster. A hard reset also takes a new id and starts the epochs again.
    pub fn reset(&mut self, is_hard: bool) {
        if is_hard || !self.me().is_master() {
            self.nodes[ME].shard_id = NodeId::random(&mut self.rng);
        }
        self.make_master(ME);
        self.nodes.select(|_| true).into_iter().for_each(|key| self.remove_node(key));
        self.clear_slots(ME);
        self.transfers.clear();
        self.banned.clear();
        (self.election, self.handover, self.serves_from_ms) = (None, None, self.now);
        if is_hard {
            (self.current_epoch, self.last_vote_epoch, self.nodes[ME].config_epoch) = (0, 0, 0);
            self.nodes.rename(ME, NodeId::random(&mut self.rng));
        }
        self.changed(Unsaved::Promise);
    }
}

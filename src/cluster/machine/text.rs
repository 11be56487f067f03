//! A node as a line of text: CLUSTER NODES, and `nodes.conf`, which Redis and Valkey can exchange
//! with us.

use std::fmt::Write;
use std::sync::Arc;

use super::{Key, ME, Machine, Ms, Node, Transfer};
use crate::cluster::identity::{Address, NodeFlags, NodeId, plain_word};
use crate::util::slot::SLOT_COUNT;

/// How long a restarted master listens for news of its replacement before it serves.
const RESTART_DELAY_MS: Ms = 2000;

const FLAG_NAMES: [(NodeFlags, &str); 8] = [
    (NodeFlags::MYSELF, "myself"),
    (NodeFlags::MASTER, "master"),
    (NodeFlags::REPLICA, "slave"),
    (NodeFlags::SUSPECTED, "fail?"),
    (NodeFlags::FAILED, "fail"),
    (NodeFlags::HANDSHAKE, "handshake"),
    (NodeFlags::NO_ADDRESS, "noaddr"),
    (NodeFlags::NO_FAILOVER, "nofailover"),
];

impl Machine {
    /// For a client that uses TLS, or does not.
    pub fn describe(&self, key: Key, is_tls: bool) -> String {
        let hostname = &self.nodes[key].hostname;
        self.line(
            key,
            is_tls,
            &if hostname.is_empty() { String::new() } else { format!(",{hostname}") },
        )
    }

    fn line(&self, key: Key, is_tls: bool, after_address: &str) -> String {
        let node = &self.nodes[key];
        let names: Vec<_> =
            FLAG_NAMES.iter().filter(|(flag, _)| node.is(*flag)).map(|(_, name)| *name).collect();
        let mut line = format!(
            "{} {}:{}@{}{after_address} {} {} {} {} {} {}",
            node.id,
            node.address.host,
            node.address.port(is_tls),
            node.address.bus_port,
            if names.is_empty() { "noflags".into() } else { names.join(",") },
            node.master.map_or("-".into(), |master| self.nodes[master].id.to_string()),
            node.ping_ms.unwrap_or(0),
            node.pong_ms,
            self.nodes[self.head_of(key)].config_epoch,
            if key == ME || node.outbound.is_some() { "connected" } else { "disconnected" },
        );
        for (first, last) in node.slots.ranges() {
            _ = if first == last {
                write!(line, " {first}")
            } else {
                write!(line, " {first}-{last}")
            };
        }
        for (slot, transfer) in self.transfers.iter().filter(|_| key == ME) {
            _ = match *transfer {
                Transfer::To(other) => write!(line, " [{slot}->-{}]", self.nodes[other].id),
                Transfer::From(other) => write!(line, " [{slot}-<-{}]", self.nodes[other].id),
            };
        }
        line
    }

    pub fn to_file(&self) -> String {
        let (is_tls, mut text) = (self.config.tls_cluster, String::new());
        for (key, node) in self.nodes.iter().filter(|(_, node)| !node.is(NodeFlags::HANDSHAKE)) {
            let (kind, port) = (if is_tls { "tcp" } else { "tls" }, node.address.port(!is_tls));
            let mut more = format!(",{},{kind}-port={port}", node.hostname);
            if !node.nickname.is_empty() {
                _ = write!(more, ",nodename={}", node.nickname);
            }
            _ = write!(more, ",shard-id={}", node.shard_id);
            _ = writeln!(text, "{}", self.line(key, is_tls, &more));
        }
        text + &format!(
            "vars currentEpoch {} lastVoteEpoch {}\n",
            self.current_epoch, self.last_vote_epoch
        )
    }

    /// Gives a new machine the state in a file. The error is what could not be read.
    pub fn load<'a>(&mut self, text: &'a str) -> Result<(), &'a str> {
        let lines = || text.lines().map(|line| (line, line.split_whitespace().collect::<Vec<_>>()));
        let mut has_myself = false;
        // Lines name nodes that come later, so all nodes are made first.
        for (line, words) in lines().filter(|(_, words)| !words.is_empty()) {
            if let ["vars", pairs @ ..] = &words[..] {
                self.load_epochs(pairs).ok_or(line)?;
                continue;
            }
            let node = self.parse_node(&words).ok_or(line)?;
            if self.nodes.find(node.id).is_some() || (has_myself && node.is(NodeFlags::MYSELF)) {
                return Err(line);
            } else if node.is(NodeFlags::MYSELF) {
                self.nodes.rename(ME, node.id);
                (self.nodes[ME], has_myself) = (node, true);
            } else {
                self.nodes.add(node).ok_or(line)?;
            }
        }
        if !has_myself {
            return Err("no node is marked \"myself\"");
        }
        for (line, words) in
            lines().filter(|(_, words)| words.first().is_some_and(|&word| word != "vars"))
        {
            self.load_relations(&words).ok_or(line)?;
        }
        let epochs = self.nodes.iter().map(|(_, node)| node.config_epoch);
        self.current_epoch = epochs.fold(self.current_epoch, u64::max);
        if self.nodes.count() > 1 {
            self.serves_from_ms = self.now + RESTART_DELAY_MS;
        }
        self.configure(Arc::clone(&self.config));
        Ok(())
    }

    fn load_epochs(&mut self, pairs: &[&str]) -> Option<()> {
        for pair in pairs.chunks(2) {
            match pair[0] {
                "currentEpoch" => self.current_epoch = parse_epoch(pair.get(1)?)?,
                "lastVoteEpoch" => self.last_vote_epoch = parse_epoch(pair.get(1)?)?,
                _ => {}
            }
        }
        Some(())
    }

    fn parse_node(&self, words: &[&str]) -> Option<Node> {
        let [id, place, names, _master, _ping, _pong, epoch, _link, ..] = words else {
            return None;
        };
        let mut fields = place.split(',');
        let (host, ports) = fields.next()?.rsplit_once(':')?;
        let (port, bus_port) =
            ports.split_once('@').map_or((ports, None), |(port, bus)| (port, Some(bus)));
        let port: u16 = port.parse().ok()?;
        let bus_port =
            bus_port.map_or(port.checked_add(super::BUS_PORT_OFFSET), |bus| bus.parse().ok())?;
        let mut flags = NodeFlags::empty();
        for name in names.split(',').filter(|&name| name != "noflags") {
            flags |= FLAG_NAMES.iter().find(|(_, known)| *known == name)?.0;
        }
        let word = |text: &str| plain_word(text.as_bytes()).map(Arc::from);
        let address = Address::new(word(host)?, [port, 0, bus_port], self.config.tls_cluster);
        let mut node = Node::new(
            NodeId::parse(id.as_bytes())?,
            flags - NodeFlags::SUSPECTED,
            address,
            self.now,
        );
        node.config_epoch = if node.is_master() { parse_epoch(epoch)? } else { 0 };
        node.hostname = word(fields.next().unwrap_or_default())?;
        let (mut tcp_port, mut tls_port) = (None, None);
        for field in fields {
            match field.split_once('=')? {
                ("shard-id", id) => node.shard_id = NodeId::parse(id.as_bytes())?,
                ("nodename", name) => node.nickname = word(name).unwrap_or_default(),
                ("tcp-port", port) => tcp_port = Some(port.parse().ok()?),
                ("tls-port", port) => tls_port = Some(port.parse().ok()?),
                _ => {}
            }
        }
        if tcp_port.or(tls_port).is_some() {
            (node.address.tcp_port, node.address.tls_port) =
                (tcp_port.unwrap_or(port), tls_port.unwrap_or(port));
        }
        Some(node)
    }

    fn load_relations(&mut self, words: &[&str]) -> Option<()> {
        let find = |machine: &Machine, id: &str| machine.nodes.find(NodeId::parse(id.as_bytes())?);
        let parse_slot =
            |text: &str| text.parse().ok().filter(|&slot: &u16| usize::from(slot) < SLOT_COUNT);
        let key = find(self, words[0])?;
        if let Some(master) = find(self, words[3]).filter(|&master| master != key) {
            self.make_replica(key, Some(master));
        }
        for word in &words[8..] {
            if let Some(transfer) = word.strip_prefix('[') {
                let (slot, rest) = transfer.strip_suffix(']')?.split_once('-')?;
                let transfer = match rest.split_once('-')? {
                    (">", id) => find(self, id).map(Transfer::To),
                    ("<", id) => find(self, id).map(Transfer::From),
                    _ => return None,
                };
                self.transfers.extend(Some(parse_slot(slot)?).zip(transfer));
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                (parse_slot(first)?..=parse_slot(last)?)
                    .for_each(|slot| self.assign(slot, Some(key)));
            }
        }
        Some(())
    }
}

fn parse_epoch(text: &str) -> Option<u64> {
    text.parse::<i64>().ok()?.try_into().ok()
}

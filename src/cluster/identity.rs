//! What names a node and says where it is. Any of it may come from a peer, and all of it ends up
//! in `nodes.conf` and in replies, so it is checked on the way in.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId([u8; 40]);

impl NodeId {
    pub fn parse(bytes: &[u8]) -> Option<NodeId> {
        let id: [u8; 40] = bytes.try_into().ok()?;
        id.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z')).then_some(NodeId(id))
    }

    pub fn random(rng: &mut fastrand::Rng) -> NodeId {
        NodeId(std::array::from_fn(|_| rng.digit(16) as u8))
    }
}

impl AsRef<[u8]> for NodeId {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

bitflags::bitflags! {
    /// With their values on the wire.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct NodeFlags: u16 {
        const MASTER = 1;
        const REPLICA = 1 << 1;
        /// It has not answered this node in time.
        const SUSPECTED = 1 << 2;
        /// Most masters have suspected it.
        const FAILED = 1 << 3;
        const MYSELF = 1 << 4;
        /// It has yet to answer, so its id is made up.
        const HANDSHAKE = 1 << 5;
        const NO_ADDRESS = 1 << 6;
        /// It is greeted with MEET, which makes it accept a stranger.
        const MEET = 1 << 7;
        /// A master that is given a spare replica if it has none.
        const WANTS_REPLICAS = 1 << 8;
        const NO_FAILOVER = 1 << 9;
        const KNOWS_EXTENSIONS = 1 << 10;
    }
}

impl NodeFlags {
    pub const ROLE: Self = Self::MASTER.union(Self::REPLICA);
    pub const DOWN: Self = Self::SUSPECTED.union(Self::FAILED);
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// Nearly always an IP address. Empty if unknown.
    pub host: Arc<str>,
    pub tcp_port: u16,
    pub tls_port: u16,
    pub bus_port: u16,
}

impl Address {
    /// `port` is for TLS if `is_tls`, and `other_port` is the other kind.
    pub fn new(host: Arc<str>, [port, other_port, bus_port]: [u16; 3], is_tls: bool) -> Address {
        let (tcp_port, tls_port) = if is_tls { (other_port, port) } else { (port, other_port) };
        Address { host, tcp_port, tls_port, bus_port }
    }

    pub fn port(&self, is_tls: bool) -> u16 {
        if is_tls { self.tls_port } else { self.tcp_port }
    }
}

/// An address or name, unless it holds something that would end a field of `nodes.conf`.
pub fn plain_word(bytes: &[u8]) -> Option<&str> {
    let is_plain = |c: char| !c.is_whitespace() && !c.is_control() && !",=@\"'\\".contains(c);
    str::from_utf8(bytes).ok().filter(|word| word.len() <= 256 && word.chars().all(is_plain))
}

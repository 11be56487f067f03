//! The cluster bus's packets, and their bytes as Redis and Valkey exchange them.
//!
//! Numbers are big-endian and text is padded with zeros. Decoding trusts no length.

use std::sync::Arc;

use super::identity::{Address, NodeFlags, NodeId, plain_word};
use crate::util::slot::SlotSet;

const SIGNATURE: &[u8] = b"RCmb";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 2256;
/// A channel and a message of 512 MB each.
const MAX_PUBLISH_BYTES: usize = HEADER_BYTES + 8 + (1 << 30);
const MAX_OTHER_BYTES: usize = 16 << 20;
const HOST_BYTES: usize = 46;

/// By type number, as CLUSTER INFO names them.
pub const TYPE_NAMES: [&str; 11] = [
    "ping",
    "pong",
    "meet",
    "fail",
    "publish",
    "auth-req",
    "auth-ack",
    "update",
    "mfstart",
    "module",
    "publishshard",
];

/// Every packet says who its sender is, and what that node or its master serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub sender: NodeId,
    pub flags: NodeFlags,
    /// The host is empty unless one is configured.
    pub address: Address,
    pub master: Option<NodeId>,
    pub current_epoch: u64,
    pub config_epoch: u64,
    pub offset: u64,
    pub slots: SlotSet,
    pub is_cluster_up: bool,
    pub marks: Marks,
    pub body: Body,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Marks: u8 {
        /// The sender has stopped writes, so its offset is final.
        const PAUSED = 1;
        /// The vote is asked for although the master is up.
        const FORCED = 1 << 1;
        const EXTENSIONS = 1 << 2;
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Heartbeat(Beat, Vec<Gossip>, Vec<Extension>),
    Fail(NodeId),
    Publish(Message),
    VoteRequest,
    Vote,
    /// A node that has a newer claim to slots than the receiver knows of.
    Update(NodeId, u64, Box<SlotSet>),
    PauseRequest,
    /// A module's, or a newer server's.
    Other(u16),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beat {
    Ping,
    Pong,
    Meet,
}

/// What the sender knows of a third node.
#[derive(Clone, Debug, PartialEq)]
pub struct Gossip {
    pub id: NodeId,
    pub ping_seconds: u32,
    pub pong_seconds: u32,
    pub address: Address,
    pub flags: NodeFlags,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Extension {
    Hostname(Arc<str>),
    Nickname(Arc<str>),
    /// With the seconds for which it is to stay so.
    Forgotten(NodeId, u64),
    Shard(NodeId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub is_sharded: bool,
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub struct Malformed;

impl Body {
    pub fn type_number(&self) -> u16 {
        match self {
            Body::Heartbeat(beat, ..) => *beat as u16,
            Body::Fail(_) => 3,
            Body::Publish(Message { is_sharded: false, .. }) => 4,
            Body::VoteRequest => 5,
            Body::Vote => 6,
            Body::Update(..) => 7,
            Body::PauseRequest => 8,
            Body::Publish(_) => 10,
            Body::Other(number) => *number,
        }
    }
}

impl Packet {
    /// On a bus that `is_tls`, a node's first port is its TLS port.
    pub fn encode(&self, is_tls: bool, out: &mut Vec<u8>) {
        let start = out.len();
        let (gossip, extensions) = match &self.body {
            Body::Heartbeat(_, gossip, extensions) => (&gossip[..], &extensions[..]),
            _ => (&[][..], &[][..]),
        };
        out.extend(SIGNATURE);
        out.extend([0; 4]);
        let (port, count) = (self.address.port(is_tls), gossip.len() as u16);
        put_shorts(out, [VERSION, port, self.body.type_number(), count]);
        for number in [self.current_epoch, self.config_epoch, self.offset] {
            out.extend(number.to_be_bytes());
        }
        out.extend(self.sender.as_ref());
        out.extend(self.slots.as_bytes());
        put_padded(out, self.master.as_ref().map_or(&[], NodeId::as_ref), 40);
        put_host(out, &self.address.host);
        put_shorts(out, [extensions.len() as u16]);
        out.extend([0; 30]);
        put_shorts(out, [self.address.port(!is_tls), self.address.bus_port, self.flags.bits()]);
        out.extend([u8::from(!self.is_cluster_up), self.marks.bits(), 0, 0]);
        gossip.iter().for_each(|gossip| gossip.encode(is_tls, out));
        extensions.iter().for_each(|extension| extension.encode(out));
        match &self.body {
            Body::Fail(id) => out.extend(id.as_ref()),
            Body::Publish(Message { channel, payload, .. }) => {
                [channel, payload]
                    .iter()
                    .for_each(|part| out.extend((part.len() as u32).to_be_bytes()));
                [channel, payload].into_iter().for_each(|part| out.extend(part));
            }
            Body::Update(id, epoch, slots) => {
                out.extend(epoch.to_be_bytes());
                out.extend(id.as_ref());
                out.extend(slots.as_bytes());
            }
            _ => {}
        }
        let len = (out.len() - start) as u32;
        out[start + 4..][..4].copy_from_slice(&len.to_be_bytes());
    }

    /// The first packet of `input` and its length, once it has all come.
    pub fn decode(input: &[u8], is_tls: bool) -> Result<Option<(Packet, usize)>, Malformed> {
        if !SIGNATURE.starts_with(&input[..input.len().min(4)]) {
            return Err(Malformed);
        }
        let Some(mut start) = input.get(4..14).map(Reader) else { return Ok(None) };
        let (len, version, _, kind) =
            (start.u32()? as usize, start.u16()?, start.u16()?, start.u16()?);
        let most = if matches!(kind, 4 | 9 | 10) { MAX_PUBLISH_BYTES } else { MAX_OTHER_BYTES };
        if version != VERSION || !(HEADER_BYTES..=most).contains(&len) {
            return Err(Malformed);
        }
        let Some(mut reader) = input.get(10..len).map(Reader) else { return Ok(None) };
        let packet = reader.packet(is_tls)?;
        if reader.0.is_empty() { Ok(Some((packet, len))) } else { Err(Malformed) }
    }

    /// The type that a packet claims, whatever else is wrong with it.
    pub fn type_number_in(input: &[u8]) -> Option<u16> {
        Reader(input.strip_prefix(SIGNATURE)?.get(8..)?).u16().ok()
    }
}

impl Gossip {
    fn encode(&self, is_tls: bool, out: &mut Vec<u8>) {
        let address = &self.address;
        out.extend(self.id.as_ref());
        out.extend(self.ping_seconds.to_be_bytes());
        out.extend(self.pong_seconds.to_be_bytes());
        put_host(out, &address.host);
        let (port, other_port) = (address.port(is_tls), address.port(!is_tls));
        put_shorts(out, [port, address.bus_port, self.flags.bits(), other_port, 0]);
    }
}

impl Extension {
    fn encode(&self, out: &mut Vec<u8>) {
        let (kind, data) = match self {
            Extension::Hostname(name) => (0, [name.as_bytes(), &[0]].concat()),
            Extension::Nickname(name) => (1, [name.as_bytes(), &[0]].concat()),
            Extension::Forgotten(id, seconds) => {
                (2, [id.as_ref(), &seconds.to_be_bytes()].concat())
            }
            Extension::Shard(id) => (3, id.as_ref().to_vec()),
        };
        let width = data.len().next_multiple_of(8);
        out.extend((8 + width as u32).to_be_bytes());
        put_shorts(out, [kind, 0]);
        put_padded(out, &data, width);
    }
}

fn put_shorts<const N: usize>(out: &mut Vec<u8>, numbers: [u16; N]) {
    out.extend(numbers.map(u16::to_be_bytes).as_flattened());
}

fn put_padded(out: &mut Vec<u8>, bytes: &[u8], width: usize) {
    out.extend(bytes);
    out.resize(out.len() + width - bytes.len(), 0);
}

fn put_host(out: &mut Vec<u8>, host: &str) {
    put_padded(out, &host.as_bytes()[..host.len().min(HOST_BYTES - 1)], HOST_BYTES);
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N)?.try_into().or(Err(Malformed))
    }

    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    /// Epochs and offsets are signed in replies, and must have room to grow.
    fn u63(&mut self) -> Result<u64, Malformed> {
        self.array().map(i64::from_be_bytes)?.try_into().or(Err(Malformed))
    }

    fn id(&mut self) -> Result<NodeId, Malformed> {
        NodeId::parse(self.bytes(40)?).ok_or(Malformed)
    }

    fn word(&mut self, width: usize) -> Result<Arc<str>, Malformed> {
        let bytes = self.bytes(width)?;
        let end = memchr::memchr(0, bytes).ok_or(Malformed)?;
        plain_word(&bytes[..end]).map(Arc::from).ok_or(Malformed)
    }

    fn packet(&mut self, is_tls: bool) -> Result<Packet, Malformed> {
        let (port, kind, gossip_count) = (self.u16()?, self.u16()?, self.u16()?);
        let (current_epoch, config_epoch) = (self.u63()?, self.u63()?);
        let offset = self.array().map(i64::from_be_bytes)?.max(0) as u64;
        let (sender, slots) = (self.id()?, SlotSet::from_bytes(self.array()?));
        let master = Some(self.bytes(40)?).filter(|&bytes| bytes != [0; 40]);
        let master = master.map(|bytes| Reader(bytes).id()).transpose()?;
        let (host, extension_count, _) = (self.word(HOST_BYTES)?, self.u16()?, self.bytes(30)?);
        let address = Address::new(host, [port, self.u16()?, self.u16()?], is_tls);
        let flags = NodeFlags::from_bits_truncate(self.u16()?);
        let [state, marks, _, _] = self.array()?;
        let (is_cluster_up, marks) = (state == 0, Marks::from_bits_truncate(marks));
        let body = match kind {
            0..=2 => {
                let gossip =
                    (0..gossip_count).map(|_| self.gossip(is_tls)).collect::<Result<_, _>>()?;
                let count = if marks.contains(Marks::EXTENSIONS) { extension_count } else { 0 };
                let extensions = (0..count).filter_map(|_| self.extension().transpose());
                let beat = [Beat::Ping, Beat::Pong, Beat::Meet][usize::from(kind)];
                Body::Heartbeat(beat, gossip, extensions.collect::<Result<_, _>>()?)
            }
            _ => self.body(kind)?,
        };
        Ok(Packet {
            sender,
            flags,
            address,
            master,
            current_epoch,
            config_epoch,
            offset,
            slots,
            is_cluster_up,
            marks,
            body,
        })
    }

    fn body(&mut self, kind: u16) -> Result<Body, Malformed> {
        Ok(match kind {
            3 => Body::Fail(self.id()?),
            4 | 10 => {
                let (channel_len, payload_len) = (self.u32()? as usize, self.u32()? as usize);
                let (channel, payload) =
                    (self.bytes(channel_len)?.into(), self.bytes(payload_len)?.into());
                Body::Publish(Message { is_sharded: kind == 10, channel, payload })
            }
            5 => Body::VoteRequest,
            6 => Body::Vote,
            7 => {
                let (epoch, id) = (self.u63()?, self.id()?);
                Body::Update(id, epoch, Box::new(SlotSet::from_bytes(self.array()?)))
            }
            8 => Body::PauseRequest,
            _ => {
                self.0 = &[];
                Body::Other(kind)
            }
        })
    }

    fn gossip(&mut self, is_tls: bool) -> Result<Gossip, Malformed> {
        let (id, ping_seconds, pong_seconds) = (self.id()?, self.u32()?, self.u32()?);
        let (host, port, bus_port) = (self.word(HOST_BYTES)?, self.u16()?, self.u16()?);
        let (flags, other_port, _) = (self.u16()?, self.u16()?, self.u16()?);
        let address = Address::new(host, [port, other_port, bus_port], is_tls);
        Ok(Gossip {
            id,
            ping_seconds,
            pong_seconds,
            address,
            flags: NodeFlags::from_bits_truncate(flags),
        })
    }

    /// `None` for a kind that is not ours, or a name that we could not write down.
    fn extension(&mut self) -> Result<Option<Extension>, Malformed> {
        let (len, kind, _) = (self.u32()? as usize, self.u16()?, self.u16()?);
        let width = len.checked_sub(8).filter(|width| width.is_multiple_of(8)).ok_or(Malformed)?;
        let mut data = Reader(self.bytes(width)?);
        Ok(match kind {
            0 => data.word(width).ok().map(Extension::Hostname),
            1 => data.word(width).ok().map(Extension::Nickname),
            2 => Some(Extension::Forgotten(data.id()?, data.u63()?)),
            3 => Some(Extension::Shard(data.id()?)),
            _ => None,
        })
    }
}

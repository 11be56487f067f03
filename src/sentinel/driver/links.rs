//! The connections that the machine dials.

use std::collections::{BTreeSet, HashMap};
use std::io;

use mio::Token;

use crate::resp::{Frame, encode_command};
use crate::sentinel::machine::{LinkId, Response, Sentinel, Words, text};
use crate::transport::socket::Socket;

/// No reply that we ask for comes near this.
const MAX_REPLY_BYTES: usize = 1 << 20;

struct Link {
    id: LinkId,
    socket: Socket,
    output: Vec<u8>,
    is_established: bool,
}

#[derive(Default)]
pub struct Links {
    by_token: HashMap<Token, Link>,
    tokens: HashMap<LinkId, Token>,
    /// Links with something to read or write.
    busy: BTreeSet<Token>,
}

impl Links {
    pub fn insert(&mut self, id: LinkId, token: Token, socket: Socket) {
        self.by_token.insert(token, Link { id, socket, output: Vec::new(), is_established: false });
        self.tokens.insert(id, token);
    }

    pub fn send(&mut self, id: LinkId, words: &Words) {
        if let Some(token) = self.tokens.get(&id)
            && let Some(link) = self.by_token.get_mut(token)
        {
            encode_command(&mut link.output, words);
            self.busy.insert(*token);
        }
    }

    pub fn close(&mut self, id: LinkId) {
        if let Some(token) = self.tokens.remove(&id) {
            self.by_token.remove(&token);
        }
    }

    pub fn wake(&mut self, token: Token) {
        if let Some(link) = self.by_token.get_mut(&token) {
            link.socket.is_readable = true;
            self.busy.insert(token);
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Writes what was sent before this call, and hands the machine what has arrived.
    pub fn exchange(&mut self, sentinel: &mut Sentinel) {
        for token in std::mem::take(&mut self.busy) {
            let Some(link) = self.by_token.get_mut(&token) else { continue };
            let id = link.id;
            if let Err(error) = link.exchange(sentinel) {
                log::trace!("Lost a link: {error}");
                sentinel.env.disconnected(id);
                self.close(id);
            } else if link.socket.is_readable {
                self.busy.insert(token);
            }
        }
    }
}

impl Link {
    fn exchange(&mut self, sentinel: &mut Sentinel) -> io::Result<()> {
        self.output.drain(..self.socket.write(&self.output)?);
        self.socket.read()?;
        if !self.is_established
            && let Some(local_ip) = self.socket.established_from()
        {
            self.is_established = true;
            sentinel.env.connected(self.id, local_ip);
        }
        let input = &mut self.socket.input;
        let mut used = 0;
        while let Some((frame, len)) = Frame::parse(&input[used..]).map_err(io::Error::other)? {
            used += len;
            sentinel.received(self.id, response(frame));
        }
        input.drain(..used);
        if input.len() > MAX_REPLY_BYTES { Err(io::Error::other("reply too long")) } else { Ok(()) }
    }
}

fn response(frame: Frame) -> Response {
    match frame {
        Frame::Status(bytes) | Frame::Bulk(bytes) => Response::Text(text(&bytes)),
        Frame::Error(bytes) => Response::Error(text(&bytes)),
        Frame::Integer(value) => Response::Integer(value),
        Frame::Array(items) => Response::List(items.into_iter().map(response).collect()),
        Frame::Null => Response::Nil,
    }
}

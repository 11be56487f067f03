//! TLS for one connection, between its socket and the engine.

use std::io::IoSlice;

use smallvec::SmallVec;

use super::link::MAX_IO_SLICES;
use crate::engine::Connections;
use crate::resp::Reply;
use crate::transport::tls::{Session, log_handshake_failure};

/// Output is encrypted this much at a time, so that a huge reply neither stalls other clients nor
/// is copied whole.
const MAX_PLAINTEXT_BYTES: usize = 128 << 10;

pub struct Encryption {
    session: Session,
    /// How much of the connection's output the session's unsent ciphertext holds.
    plaintext_bytes: usize,
    /// The peer has closed the session, or sent something invalid.
    is_input_closed: bool,
}

impl Encryption {
    pub fn new(session: Session) -> Box<Encryption> {
        Box::new(Encryption { session, plaintext_bytes: 0, is_input_closed: false })
    }

    /// Decrypts `bytes` and passes the plaintext to the connection. Returns whether to keep
    /// reading.
    pub fn decrypt(&mut self, connections: &mut Connections, slot: u32, bytes: &[u8]) -> bool {
        if self.is_input_closed {
            return true;
        }
        let (was_handshaking, mut should_continue) = (self.session.is_handshaking(), true);
        let outcome =
            self.session.decrypt(bytes, |text| should_continue &= connections.receive(slot, text));
        // The plaintext has only been queued, so authentication still precedes the first command.
        if was_handshaking
            && !self.session.is_handshaking()
            && let Some(name) = self.session.get_peer_common_name()
        {
            connections.authenticate_certificate(slot, name);
        }
        if self.session.has_output() {
            connections.request_send(slot);
        }
        match &outcome {
            Err(error) if self.session.is_handshaking() => {
                log_handshake_failure(connections.get_peer_name(slot), error)
            }
            Err(error) => log::debug!("Closing a TLS connection: {error}"),
            Ok(_) => {}
        }
        if !outcome.unwrap_or(false) {
            self.is_input_closed = true;
            connections.handle_eof(slot);
        }
        should_continue
    }

    /// If no ciphertext is unsent, encrypts `output` from offset `skip`. Returns whether there is
    /// anything to send.
    pub fn encrypt(&mut self, output: Option<&Reply>, skip: usize) -> bool {
        if self.unsent_bytes().is_empty() {
            let slices: SmallVec<[IoSlice; 4]> = output
                .into_iter()
                .flat_map(|output| output.pieces(skip))
                .take(MAX_IO_SLICES)
                .collect();
            let mut available_bytes = MAX_PLAINTEXT_BYTES;
            let clipped = slices.iter().map(|slice| {
                let len = slice.len().min(available_bytes);
                available_bytes -= len;
                IoSlice::new(&slice[..len])
            });
            self.session.encrypt(&clipped.collect::<SmallVec<[_; 4]>>());
            self.plaintext_bytes = MAX_PLAINTEXT_BYTES - available_bytes;
        }
        self.session.load_output()
    }

    pub fn unsent_bytes(&self) -> &[u8] {
        self.session.unsent()
    }

    /// Records that `bytes` of ciphertext were sent. Returns the number of plaintext bytes that
    /// this completes.
    pub fn mark_sent(&mut self, bytes: usize) -> usize {
        if self.session.mark_sent(bytes) { std::mem::take(&mut self.plaintext_bytes) } else { 0 }
    }

    /// Returns the `close_notify` alert, or nothing if a record is partly sent.
    pub fn encode_close_notify(&mut self) -> &[u8] {
        if !self.unsent_bytes().is_empty() {
            return &[];
        }
        self.session.close();
        self.session.load_output();
        self.unsent_bytes()
    }
}

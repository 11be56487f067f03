//! One TLS connection, as a filter between ciphertext and plaintext buffers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::mem;

use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, Ssl, SslStream};
use openssl::x509::X509VerifyResult;

/// The most plaintext in one TLS record.
const RECORD_BYTES: usize = 16 << 10;
/// Capacity that a session's input buffer keeps between reads.
const MAX_RETAINED_INPUT_BYTES: usize = 2 << 10;

thread_local! {
    static PLAINTEXT_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; RECORD_BYTES]);
}

/// The ciphertext that OpenSSL reads and writes in place of a socket.
#[derive(Default)]
struct Ciphertext {
    input: VecDeque<u8>,
    output: Vec<u8>,
}

impl Read for Ciphertext {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.input.read(buffer)
    }
}

impl Write for Ciphertext {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Session {
    stream: SslStream<Ciphertext>,
    is_handshaking: bool,
    /// Plaintext that was submitted before the handshake finished.
    early_plaintext: Vec<u8>,
    /// The ciphertext that is being sent. It does not move until all of it is sent, as io_uring requires.
    outgoing: Vec<u8>,
    sent_bytes: usize,
}

impl Session {
    pub(super) fn new(ssl: Ssl) -> io::Result<Session> {
        let stream = SslStream::new(ssl, Ciphertext::default())?;
        let mut session = Session {
            stream,
            is_handshaking: true,
            early_plaintext: Vec::new(),
            outgoing: Vec::new(),
            sent_bytes: 0,
        };
        session.advance_handshake()?;
        Ok(session)
    }

    fn advance_handshake(&mut self) -> io::Result<()> {
        match self.stream.do_handshake() {
            Ok(()) => {
                self.is_handshaking = false;
                let plaintext = mem::take(&mut self.early_plaintext);
                self.write_records(&plaintext);
                Ok(())
            }
            Err(error) if error.code() == ErrorCode::WANT_READ => Ok(()),
            Err(error) => Err(self.describe_error(&error)),
        }
    }

    fn describe_error(&self, error: &ssl::Error) -> io::Error {
        let first_error = error.ssl_error().and_then(|stack| stack.errors().first());
        let reason = first_error.and_then(|first| first.reason());
        let reason = reason.map_or_else(|| error.to_string(), str::to_owned);
        io::Error::other(match self.stream.ssl().verify_result() {
            X509VerifyResult::OK => reason,
            verify_result => format!("{reason} ({verify_result})"),
        })
    }

    /// Passes the plaintext in `ciphertext` to `consume`. Returns false once the peer has closed the
    /// session. Afterwards, even after an error, there may be output to send.
    pub fn decrypt(
        &mut self,
        ciphertext: &[u8],
        mut consume: impl FnMut(&[u8]),
    ) -> io::Result<bool> {
        self.stream.get_mut().input.extend(ciphertext);
        if self.is_handshaking {
            self.advance_handshake()?;
        }
        let result = PLAINTEXT_BUFFER.with_borrow_mut(|buffer| {
            // `buffer` holds a whole record, so OpenSSL keeps no plaintext between reads.
            while !self.stream.get_ref().input.is_empty() {
                match self.stream.ssl_read(buffer) {
                    Ok(length) => consume(&buffer[..length]),
                    Err(error) if error.code() == ErrorCode::WANT_READ => break,
                    Err(error) if error.code() == ErrorCode::ZERO_RETURN => return Ok(false),
                    Err(error) => return Err(self.describe_error(&error)),
                }
            }
            Ok(true)
        });
        let input = &mut self.stream.get_mut().input;
        input.clear();
        input.shrink_to(MAX_RETAINED_INPUT_BYTES);
        result
    }

    /// Encrypts `slices`, joining small ones into shared records. During the handshake they wait.
    pub fn encrypt(&mut self, slices: &[IoSlice]) {
        let total_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        if total_bytes > RECORD_BYTES {
            self.stream.get_mut().output.reserve(total_bytes + total_bytes / 64);
        }
        if let [only] = slices {
            return self.write_records(only);
        }
        let mut record = Vec::with_capacity(total_bytes.min(RECORD_BYTES));
        for slice in slices {
            let mut rest: &[u8] = slice;
            if !record.is_empty() {
                let head;
                (head, rest) = rest.split_at(rest.len().min(RECORD_BYTES - record.len()));
                record.extend_from_slice(head);
            }
            if record.len() == RECORD_BYTES {
                self.write_records(&record);
                record.clear();
            }
            let (whole_records, tail) = rest.split_at(rest.len() - rest.len() % RECORD_BYTES);
            self.write_records(whole_records);
            record.extend_from_slice(tail);
        }
        self.write_records(&record);
    }

    fn write_records(&mut self, plaintext: &[u8]) {
        if self.is_handshaking {
            self.early_plaintext.extend_from_slice(plaintext);
        } else if !plaintext.is_empty() {
            // The output buffer accepts everything. This fails only after `decrypt` has reported
            // a fatal error, which closes the connection.
            let _ = self.stream.ssl_write(plaintext);
        }
    }

    /// Queues the `close_notify` alert.
    pub fn close(&mut self) {
        // This fails during a handshake or after a fatal error, when no alert is due.
        let _ = self.stream.shutdown();
    }

    /// Makes the pending records [`unsent`](Self::unsent), unless earlier ones still are. Returns
    /// whether there is anything to send.
    pub fn load_output(&mut self) -> bool {
        if self.outgoing.is_empty() {
            self.outgoing = mem::take(&mut self.stream.get_mut().output);
        }
        !self.outgoing.is_empty()
    }

    pub fn unsent(&self) -> &[u8] {
        &self.outgoing[self.sent_bytes..]
    }

    /// Records that `byte_count` of [`unsent`](Self::unsent) were sent. Returns whether none remain.
    pub fn mark_sent(&mut self, byte_count: usize) -> bool {
        self.sent_bytes += byte_count;
        if self.sent_bytes == self.outgoing.len() {
            (self.outgoing, self.sent_bytes) = Default::default();
        }
        self.outgoing.is_empty()
    }

    pub fn has_output(&self) -> bool {
        !self.stream.get_ref().output.is_empty()
    }

    pub fn is_handshaking(&self) -> bool {
        self.is_handshaking
    }

    /// Returns the first common name of the peer's certificate, if that was verified.
    pub fn get_peer_common_name(&self) -> Option<Vec<u8>> {
        let ssl = self.stream.ssl();
        let certificate =
            ssl.peer_certificate().filter(|_| ssl.verify_result() == X509VerifyResult::OK)?;
        let entry = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next()?;
        Some(entry.data().as_slice().to_vec())
    }
}

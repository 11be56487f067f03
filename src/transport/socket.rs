//! Non-blocking connections between servers, incoming or outgoing, outside the reactors.
//!
//! Every byte passes through [`Socket`], which hides whether the connection uses TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, TcpKeepalive, Type};

use super::tls;
use crate::config::Config;

/// The maximum bytes that one read takes, or that one write encrypts at a time.
const MAX_READ_BYTES: usize = 64 * 1024;

type Stream = socket2::Socket;

pub struct Socket {
    stream: Stream,
    tls: Option<tls::Session>,
    pub input: Vec<u8>,
    /// Readiness is edge-triggered, so it is stored until a read would block.
    pub is_readable: bool,
}

pub fn register_source(
    registry: &Registry,
    socket: &socket2::Socket,
    token: Token,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let interest = Interest::READABLE | Interest::WRITABLE;
    registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)
}

impl Socket {
    pub fn new(stream: Stream, tls: Option<tls::Session>) -> Self {
        Socket { stream, tls, input: Vec::new(), is_readable: false }
    }

    /// Starts connecting to `address` without blocking. With `tls`, `host` is sent as the server name.
    pub fn connect(
        address: SocketAddr,
        host: &str,
        tls: Option<&tls::Tls>,
        config: &Config,
    ) -> io::Result<Socket> {
        let session = tls.map(|tls| tls.connect(host)).transpose()?;
        Ok(Socket::new(start_connect(address, config)?, session))
    }

    pub fn register_source(&self, registry: &Registry, token: Token) -> io::Result<()> {
        register_source(registry, &self.stream, token)
    }

    /// Returns the local address, once an outgoing connection is established.
    pub fn established_from(&self) -> Option<IpAddr> {
        self.stream.peer_addr().ok()?;
        let local = self.stream.local_addr().ok()?.as_socket()?;
        self.tls.as_ref().is_none_or(|tls| !tls.is_handshaking()).then_some(local.ip())
    }

    /// Appends available bytes to `input`, and returns their count. The end of the stream is an
    /// error.
    pub fn read(&mut self) -> io::Result<usize> {
        if !self.is_readable {
            return Ok(0);
        }
        let before = self.input.len();
        match (&self.stream).take(MAX_READ_BYTES as u64).read_to_end(&mut self.input) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            other => drop(other?),
        }
        if let Some(tls) = &mut self.tls {
            let records = self.input.split_off(before);
            let decrypted = tls.decrypt(&records, |plain| self.input.extend(plain));
            if let (Err(error), true) = (&decrypted, tls.is_handshaking())
                && let Some(peer) = self.stream.peer_addr().ok().and_then(|peer| peer.as_socket())
            {
                tls::log_handshake_failure(peer, error);
            }
            // Sends the handshake's next message, or the alert for a failure.
            self.write(&[])?;
            decrypted?;
        }
        Ok(self.input.len() - before)
    }

    /// Writes as much of `bytes` as the socket accepts, and returns that count.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return write_some(&self.stream, bytes) };
        let mut taken = 0;
        loop {
            while tls.load_output() {
                if !tls.mark_sent(write_some(&self.stream, tls.unsent())?) {
                    return Ok(taken);
                }
            }
            if taken == bytes.len() {
                return Ok(taken);
            }
            let chunk = &bytes[taken..bytes.len().min(taken + MAX_READ_BYTES)];
            tls.encrypt(&[IoSlice::new(chunk)]);
            taken += chunk.len();
        }
    }

    /// Blocks until the socket is readable or, with `for_write`, writable. For use without an event
    /// loop.
    pub fn wait(&mut self, for_write: bool, timeout: Duration) -> io::Result<()> {
        let flags = if for_write { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        let polled = || poll(&mut [PollFd::new(&self.stream, flags)], Some(&timeout));
        if rustix::io::retry_on_intr(polled)? == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
        self.is_readable = true;
        self.stream.take_error()?.map_or(Ok(()), Err)
    }

    /// Returns the stream, its TLS session and the unread input.
    pub fn into_parts(self) -> io::Result<(Stream, Option<tls::Session>, Vec<u8>)> {
        if !self.is_flushed() {
            return Err(io::Error::other("the other end is not reading"));
        }
        Ok((self.stream, self.tls, self.input))
    }

    pub fn is_flushed(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| tls.unsent().is_empty())
    }

    /// Writes all of `bytes`. Whenever the socket is full it calls `wait`, and then reads, since the
    /// peer may be waiting to write too.
    pub fn write_all(
        &mut self,
        mut bytes: &[u8],
        mut wait: impl FnMut(&mut Socket) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            bytes = &bytes[self.write(bytes)?..];
            if bytes.is_empty() && self.is_flushed() {
                return Ok(());
            }
            wait(self)?;
            self.read()?;
        }
    }
}

fn write_some(mut stream: &Stream, bytes: &[u8]) -> io::Result<usize> {
    let mut sent = 0;
    while sent < bytes.len() {
        match stream.write(&bytes[sent..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            written => sent += written?,
        }
    }
    Ok(sent)
}

fn start_connect(to: SocketAddr, config: &Config) -> io::Result<Stream> {
    let stream = Stream::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
    configure_stream(&stream, config)?;
    if let Ok(source) = config.bind_source_addr.parse() {
        stream.bind(&SocketAddr::new(source, 0).into())?;
    }
    match stream.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(stream),
    }
}

pub fn configure_stream(stream: &Stream, config: &Config) -> io::Result<()> {
    if config.tcp_keepalive > 0 {
        let idle = Duration::from_secs(config.tcp_keepalive.min(i16::MAX as u64));
        stream.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
    }
    stream.set_tcp_nodelay(true)
}

/// Resolves `host`. May block for many seconds.
pub fn resolve_host(host: &str) -> Option<IpAddr> {
    Some((host, 0).to_socket_addrs().ok()?.next()?.ip())
}

//! The connection to a master while a thread waits on it: for the handshake and the RDB.

use std::io::{self, BufRead, ErrorKind, Read};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use crate::config::Config;
use crate::resp::encode_command;
use crate::transport::socket::Socket;
use crate::transport::tls::Tls;
use crate::util::clock;

/// How soon an attempt that was called off is noticed.
const WAIT_STEP: Duration = Duration::from_millis(50);
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 4096;

pub struct Wire<'a> {
    socket: Socket,
    /// How much of the socket's input has been read.
    consumed: usize,
    attempt: &'a Attempt,
    /// Once an RDB is on its way: when the master was last sent an empty line.
    pub last_sign_of_life: Option<Instant>,
}

impl<'a> Wire<'a> {
    /// Tries each of the master's addresses.
    pub fn connect(attempt: &'a Attempt, config: &Config) -> io::Result<Wire<'a>> {
        let tls = if config.tls_replication {
            Tls::load(config).map_err(io::Error::other)?
        } else {
            None
        };
        let connect = |address: SocketAddr| {
            let socket = Socket::connect(address, &attempt.master.0, tls.as_ref(), config)?;
            let mut wire = Wire { socket, consumed: 0, attempt, last_sign_of_life: None };
            wire.wait(true).map(|()| wire)
        };
        let (host, port) = &attempt.master;
        let nowhere = Err(ErrorKind::AddrNotAvailable.into());
        (&host[..], *port)
            .to_socket_addrs()?
            .fold(nowhere, |result, address| result.or_else(|_| connect(address)))
    }

    /// Sends a command, and returns the line that answers it.
    pub fn ask(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<String> {
        let mut bytes = Vec::new();
        encode_command(&mut bytes, command);
        self.socket.write_all(&bytes, |socket| wait_on(self.attempt, socket, true, |_| ()))?;
        self.line()
    }

    /// The next line that is not empty. A master sends those while it has nothing to say.
    pub fn line(&mut self) -> io::Result<String> {
        loop {
            let mut line = Vec::new();
            self.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
            if !line.trim_ascii().is_empty() {
                let printable =
                    |&byte: &u8| if byte.is_ascii_graphic() { byte as char } else { ' ' };
                return Ok(line.trim_ascii().iter().map(printable).collect());
            }
        }
    }

    /// Keeps the master from giving up on a long load.
    pub fn show_life(&mut self) {
        send_keepalive(&mut self.socket, &mut self.last_sign_of_life);
    }

    /// The socket, with what has not been read still in its input.
    pub fn into_socket(mut self) -> Socket {
        self.socket.input.drain(..self.consumed);
        self.socket
    }

    fn wait(&mut self, for_room: bool) -> io::Result<()> {
        wait_on(self.attempt, &mut self.socket, for_room, |socket| {
            send_keepalive(socket, &mut self.last_sign_of_life)
        })
    }

    fn await_input(&mut self) -> io::Result<()> {
        while self.socket.read()? == 0 {
            self.wait(!self.socket.is_flushed())?;
        }
        Ok(())
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.socket.input.clear();
        self.consumed = 0;
        self.attempt.check()?;
        self.show_life();
        self.await_input().inspect_err(|_| {
            self.attempt.was_cut_off.store(self.last_sign_of_life.is_some(), Relaxed)
        })?;
        self.attempt.read_bytes.fetch_add(self.socket.input.len() as u64, Relaxed);
        self.attempt.last_read_ms.store(clock::unix_ms(), Relaxed);
        Ok(())
    }
}

/// Sends an empty line if one is due. `last_sent` is `None` until the RDB transfer starts.
fn send_keepalive(socket: &mut Socket, last_sent: &mut Option<Instant>) {
    if last_sent.is_some_and(|then| then.elapsed() >= SIGN_OF_LIFE_INTERVAL) {
        // The next read reports a failure.
        let _ = socket.write(b"\n");
        *last_sent = Some(Instant::now());
    }
}

/// [`Socket::wait`], until `repl-timeout` passes or `attempt` is cancelled. Calls `on_poll` periodically.
fn wait_on(
    attempt: &Attempt,
    socket: &mut Socket,
    for_room: bool,
    mut on_poll: impl FnMut(&mut Socket),
) -> io::Result<()> {
    let start = Instant::now();
    let get_timeout = || Duration::from_secs(attempt.shared.routing().config.repl_timeout);
    loop {
        attempt.check()?;
        on_poll(socket);
        match socket.wait(for_room, WAIT_STEP) {
            Err(error)
                if error.kind() == ErrorKind::TimedOut && start.elapsed() < get_timeout() => {}
            result => return result,
        }
    }
}

/// The end of the stream is an error.
impl BufRead for Wire<'_> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.socket.input.len() {
            self.refill()?;
        }
        Ok(&self.socket.input[self.consumed..])
    }

    #[inline]
    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }
}

impl Read for Wire<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if out.is_empty() {
            return Ok(0);
        }
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}

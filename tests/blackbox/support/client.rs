//! A small blocking client. Its methods panic, at the caller's line, on anything unexpected.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use super::{TIMEOUT, Value};

/// A line, split as redis-cli splits it (`SET k 'a b'`, `"\x00"`), or a list of arguments.
pub trait Command {
    fn words(&self) -> Vec<Vec<u8>>;
}

impl Command for str {
    fn words(&self) -> Vec<Vec<u8>> {
        rutile::util::words::split(self.as_bytes()).expect("balanced quotes")
    }
}

impl Command for String {
    fn words(&self) -> Vec<Vec<u8>> {
        self.as_str().words()
    }
}

impl<T: AsRef<[u8]>> Command for [T] {
    fn words(&self) -> Vec<Vec<u8>> {
        self.iter().map(|word| word.as_ref().to_vec()).collect()
    }
}

impl<T: AsRef<[u8]>, const N: usize> Command for [T; N] {
    fn words(&self) -> Vec<Vec<u8>> {
        self[..].words()
    }
}

impl<T: AsRef<[u8]>> Command for Vec<T> {
    fn words(&self) -> Vec<Vec<u8>> {
        self[..].words()
    }
}

impl<C: Command + ?Sized> Command for &C {
    fn words(&self) -> Vec<Vec<u8>> {
        (**self).words()
    }
}

/// Encodes `command` in RESP.
pub fn encode(command: impl Command) -> Vec<u8> {
    let words = command.words();
    let mut wire = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        wire.extend_from_slice(format!("${}\r\n", word.len()).as_bytes());
        wire.extend_from_slice(&word);
        wire.extend_from_slice(b"\r\n");
    }
    wire
}

pub struct Client {
    input: BufReader<TcpStream>,
}

impl Client {
    pub fn connect(port: u16) -> io::Result<Client> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(Client { input: BufReader::new(socket) })
    }

    #[track_caller]
    pub fn call(&mut self, command: impl Command) -> Value {
        self.send(command);
        self.read()
    }

    /// As `call`, for a server that may have exited.
    pub fn try_call(&mut self, command: impl Command) -> io::Result<Value> {
        self.socket().write_all(&encode(command))?;
        self.try_read()
    }

    /// Calls, and asserts that the reply is not an error.
    #[track_caller]
    pub fn ok(&mut self, command: impl Command) -> Value {
        let reply = self.call(&command);
        assert!(!reply.is_error(), "{} answered {reply}", format_command(&command));
        reply
    }

    /// Calls, and asserts that the reply matches `expected`, which is in [`Value`]'s notation.
    #[track_caller]
    pub fn check(&mut self, command: impl Command, expected: &str) {
        let reply = self.call(&command);
        assert!(
            reply.matches(expected),
            "{}\n     got: {reply}\nexpected: {expected}",
            format_command(&command)
        );
    }

    /// Checks each line of the form `command => reply`.
    #[track_caller]
    pub fn script(&mut self, lines: &str) {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, expected) = line.split_once(" => ").expect("`command => reply`");
            self.check(command, expected.trim_start());
        }
    }

    /// Sends all commands in one write, then reads a reply to each.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item: Command>) -> Vec<Value> {
        let count = self.send_all(commands);
        (0..count).map(|_| self.read()).collect()
    }

    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.send_raw(&encode(command));
    }

    /// Sends all commands in one write, and returns how many there were.
    #[track_caller]
    pub fn send_all(&mut self, commands: impl IntoIterator<Item: Command>) -> usize {
        let frames: Vec<_> = commands.into_iter().map(encode).collect();
        self.send_raw(&frames.concat());
        frames.len()
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("the server takes the request");
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.input)
    }

    /// Reads the next reply or push, and asserts it.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        let reply = self.read();
        assert!(reply.matches(expected), "\n     got: {reply}\nexpected: {expected}");
    }

    /// Asserts that nothing arrives for 30 ms.
    #[track_caller]
    pub fn expect_silence(&mut self) {
        self.socket().set_read_timeout(Some(Duration::from_millis(30))).unwrap();
        match self.input.fill_buf() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => panic!("expected silence, got {:?}", other.map(String::from_utf8_lossy)),
        }
        self.socket().set_read_timeout(Some(TIMEOUT)).unwrap();
    }

    /// Asserts that the server closes the connection and sends nothing more.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        match self.try_read().map_err(|error| error.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {}
            other => panic!("expected the connection to close, got {other:?}"),
        }
    }

    /// Returns one `field` of INFO, from any section.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.ok("INFO everything").text();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {field} in INFO")).to_owned()
    }

    #[track_caller]
    pub fn info_int(&mut self, field: &str) -> i64 {
        self.info(field).parse().expect("an integer field")
    }

    pub fn socket(&self) -> &TcpStream {
        self.input.get_ref()
    }

    /// Returns the raw input stream, for data that are not RESP.
    pub fn input(&mut self) -> &mut impl BufRead {
        &mut self.input
    }
}

/// Formats `command` as one line that redis-cli, or [`Command`], splits into the same arguments.
pub fn format_command(command: impl Command) -> String {
    let plain = |byte: &u8| byte.is_ascii_graphic() && !b"'\"\\".contains(byte);
    let quote = |word: Vec<u8>| match !word.is_empty() && word.iter().all(plain) {
        true => word.escape_ascii().to_string(),
        false => rutile::util::words::quote(&word),
    };
    command.words().into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

//! MIGRATE: moves keys to another server, as RESTOREs over a connection that is kept for a while.
//!
//! The keys' shards are held until the other server has answered, so no one sees a key in both
//! places or in neither. A key is deleted here only once it has been accepted there.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use parking_lot::Mutex;

use crate::command::{BeginSearch, Command, FindKeys, Flags, KeyFlags};
use crate::config::Config;
use crate::db::{Context, LookupMode, MetricSource};
use crate::formats::rdb::payload;
use crate::resp::{Arg, Args, Error, Options, Reply, Result, encode_command};
use crate::transport::socket::Socket;
use crate::transport::tls::Tls;
use crate::util::metric::{MetricVisitor, Section};

const DEFAULT_TIMEOUT_MS: u64 = 1000;
const MAX_KEPT_CONNECTIONS: usize = 64;
const KEEP_MS: i64 = 10_000;
const MAX_LINE_BYTES: usize = 64 << 10;

pub fn commands() -> Vec<Command> {
    let flags = "RW access delete";
    vec![
        Command::new("migrate", -6, migrate, "write @keyspace @dangerous")
            .with_flags(Flags::TRANSFERS_KEYS)
            .replayed_if(|_| false)
            .find_secrets(find_secrets)
            .key(3, flags)
            .key_spec(
                BeginSearch::Keyword { keyword: "KEYS", from: -2 },
                FindKeys::Range { last: -1, step: 1, limit: 0 },
                &format!("{flags} incomplete"),
            )
            .find_keys(find_keys)
            .tips("nondeterministic_output")
            .doc(
                "2.6.0",
                "host port key destination-db timeout [COPY] [REPLACE] \
                 [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
                "Moves keys to another server.",
            ),
    ]
}

#[derive(Default)]
struct Request<'a> {
    keeps: bool,
    replaces: bool,
    login: Args<'a>,
    keys: std::ops::Range<usize>,
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>) -> Result<Self> {
        let (mut request, mut options) =
            (Request { keys: 3..4, ..Request::default() }, Options(&args[6..]));
        while let Some(word) = options.next() {
            match word {
                _ if word.is("COPY") => request.keeps = true,
                _ if word.is("REPLACE") => request.replaces = true,
                _ if word.is("AUTH") || word.is("AUTH2") => {
                    let count = if word.is("AUTH") { 1 } else { 2 };
                    request.login = options.0.split_off(..count).ok_or(Error::SYNTAX)?;
                }
                _ if word.is("KEYS") && args[3].is_empty() => {
                    request.keys = args.len() - options.rest().len()..args.len();
                    break;
                }
                _ if word.is("KEYS") => {
                    return Err(Error::new(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(request)
    }
}

fn find_keys(args: Args, visit: &mut dyn FnMut(usize, KeyFlags)) {
    let keys = Request::parse(args).map_or(3..4, |request| request.keys);
    keys.for_each(|at| visit(at, KeyFlags::RW | KeyFlags::ACCESS | KeyFlags::DELETE));
}

fn find_secrets(args: Args, hide: &mut dyn FnMut(std::ops::Range<usize>)) {
    let mut index = 6;
    while let Some(word) = args.get(index).filter(|word| !word.is("KEYS")) {
        let secret_count = usize::from(word.is("AUTH")) + 2 * usize::from(word.is("AUTH2"));
        hide(index + 1..index + 1 + secret_count);
        index += 1 + secret_count;
    }
}

fn migrate(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (request, timeout_ms, db) = (Request::parse(args)?, args[5].int()?, args[4].int()?);
    let timeout_ms =
        u64::try_from(timeout_ms).ok().filter(|&ms| ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
    let mut restores = Vec::new();
    let mut keys = args[request.keys.clone()].to_vec();
    keys.retain(|key| write_restore(cx, key, request.replaces, &mut restores));
    if keys.is_empty() {
        reply.status("NOKEY");
        return Ok(());
    }
    let transfer = Transfer {
        target: (args[1].to_vec(), args[2].to_vec()),
        login: request.login,
        db,
        restores,
        key_count: keys.len(),
        timeout: Duration::from_millis(timeout_ms),
    };
    let mut answers = Vec::new();
    let outcome = cx.shared.services.migrations.run(cx, &transfer, &mut answers);
    let mut deletion = vec![&b"DEL"[..]];
    for (&key, _) in
        keys.iter().zip(&answers).filter(|(_, answer)| answer.is_ok() && !request.keeps)
    {
        deletion.extend(cx.delete(key).then_some(key));
    }
    if deletion.len() > 1 {
        cx.propagate(&deletion);
    }
    answers.into_iter().try_for_each(|answer| answer).and(outcome)?;
    reply.ok();
    Ok(())
}

/// Says whether there is such a key.
fn write_restore(cx: &mut Context, key: &[u8], replaces: bool, out: &mut Vec<u8>) -> bool {
    let Some(entry) = cx.find(key, LookupMode::Read).map(|key_handle| cx.entry(key_handle)) else {
        return false;
    };
    let name: &[u8] = if cx.config().cluster_enabled { b"RESTORE-ASKING" } else { b"RESTORE" };
    let ttl_ms = entry.expiry_ms().map_or(0, |expiry_ms| (expiry_ms - cx.now_ms).max(1));
    let value = payload::dump(entry.kind(), entry.value_ref(), cx.config().rdbcompression);
    let mut digits = itoa::Buffer::new();
    let words = [name, key, digits.format(ttl_ms).as_bytes(), &value, b"REPLACE"];
    encode_command(out, &words[..4 + usize::from(replaces)]);
    true
}

/// A host and a port, as they were given.
type Target = (Vec<u8>, Vec<u8>);

struct Transfer<'a> {
    target: Target,
    login: Args<'a>,
    db: i64,
    restores: Vec<u8>,
    key_count: usize,
    /// For each wait, not for the whole.
    timeout: Duration,
}

/// The connections that are not in use.
#[derive(Default)]
pub struct Migrations(Mutex<BTreeMap<Target, Connection>>);

impl Migrations {
    /// Adds what the target said of each key to `answers`, as far as it got.
    fn run(&self, cx: &Context, transfer: &Transfer, answers: &mut Vec<Result<()>>) -> Result<()> {
        let kept = self.0.lock().remove(&transfer.target);
        let is_kept = kept.is_some();
        let mut connection =
            kept.map_or_else(|| Connection::open(cx.config(), transfer), Ok).map_err(|error| {
                log::debug!("MIGRATE cannot connect: {error}");
                Error::new("IOERR error or timeout connecting to the client")
            })?;
        match connection.exchange(transfer, answers) {
            Ok(()) => {
                connection.used_ms = cx.now_ms;
                let mut kept = self.0.lock();
                if kept.len() == MAX_KEPT_CONNECTIONS {
                    kept.pop_first();
                }
                kept.insert(transfer.target.clone(), connection);
                Ok(())
            }
            // The target may have closed the connection while it was idle.
            Err((_, error))
                if is_kept && answers.is_empty() && error.kind() != ErrorKind::TimedOut =>
            {
                self.run(cx, transfer, answers)
            }
            Err((step, _)) => {
                Err(format!("IOERR error or timeout {step} to target instance").into())
            }
        }
    }
}

impl Migrations {
    pub fn tick(&self, cx: &mut Context) {
        self.0.lock().retain(|_, connection| cx.now_ms - connection.used_ms <= KEEP_MS);
    }
}

impl MetricSource for Migrations {
    fn visit_metrics(&self, _: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        if section == Section::Stats {
            visitor.add("migrate_cached_sockets", self.0.lock().len());
        }
    }
}

struct Connection {
    socket: Socket,
    /// The database that the target is known to have selected.
    db: Option<i64>,
    used_ms: i64,
}

impl Connection {
    fn open(config: &Config, transfer: &Transfer) -> io::Result<Connection> {
        let (host, port) = &transfer.target;
        let port = String::from_utf8_lossy(port).parse().map_err(io::Error::other)?;
        let address = (&*String::from_utf8_lossy(host), port)
            .to_socket_addrs()?
            .min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or(ErrorKind::NotFound)?;
        let tls =
            if config.tls_cluster { Tls::load(config).map_err(io::Error::other)? } else { None };
        let mut socket =
            Socket::connect(address, &String::from_utf8_lossy(host), tls.as_ref(), config)?;
        socket.wait(true, transfer.timeout)?;
        Ok(Connection { socket, db: None, used_ms: 0 })
    }

    /// An error comes with the step at which it happened.
    fn exchange(
        &mut self,
        transfer: &Transfer,
        answers: &mut Vec<Result<()>>,
    ) -> Result<(), (&'static str, io::Error)> {
        let (mut preamble, mut expected) = (Vec::new(), 0);
        if !transfer.login.is_empty() {
            encode_command(&mut preamble, &[&[&b"AUTH"[..]], transfer.login].concat());
            expected += 1;
        }
        if self.db.take() != Some(transfer.db) {
            encode_command(&mut preamble, &["SELECT", &transfer.db.to_string()]);
            expected += 1;
        }
        for bytes in [&preamble, &transfer.restores] {
            self.socket
                .write_all(bytes, |socket| socket.wait(true, transfer.timeout))
                .map_err(|error| ("writing", error))?;
        }
        let (mut used, mut is_ready) = (0, Ok(()));
        for at in 0..expected + transfer.key_count {
            let answer = self
                .read_answer(&mut used, transfer.timeout)
                .map_err(|error| ("reading", error))?;
            if at < expected {
                is_ready = is_ready.and(answer);
            } else {
                answers.push(is_ready.clone().and(answer));
            }
        }
        self.socket.input.clear();
        self.db = is_ready.is_ok().then_some(transfer.db);
        Ok(())
    }

    /// Reads the line that starts at `used`. Nothing but `+OK` counts as acceptance.
    fn read_answer(&mut self, used: &mut usize, timeout: Duration) -> io::Result<Result<()>> {
        loop {
            let rest = &self.socket.input[*used..];
            match memchr::memchr(b'\n', rest).map(|end| (rest[..end].trim_ascii_end(), end)) {
                Some(([kind @ (b'+' | b'-'), text @ ..], end))
                    if *kind == b'-' || text == b"OK" =>
                {
                    *used += end + 1;
                    let refusal =
                        || Error::join(&[b"ERR Target instance replied with error: ", text]);
                    return Ok(if *kind == b'+' { Ok(()) } else { Err(refusal()) });
                }
                None if rest.len() <= MAX_LINE_BYTES => {
                    self.socket.wait(!self.socket.is_flushed(), timeout)?;
                    self.socket.write(&[])?;
                    self.socket.read()?;
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
    }
}

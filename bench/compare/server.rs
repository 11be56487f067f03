//! The servers under measurement: pinned, on loopback, in a temporary folder, killed when dropped.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::load::{Load, Role, Traffic};
use crate::scenario::Fill;
use crate::sys;
use crate::template::Template;

const TIMEOUT: Duration = Duration::from_secs(60);
const FILL_PIPELINE_BYTES: usize = 64 << 10;

/// A program and the way it is run: one column of the tables.
#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub cpus: Vec<usize>,
    /// Whether persistence is left as it comes: save points, and for Rutile the journal too.
    pub default_settings: bool,
    /// `None` for a peer.
    pub shards: Option<usize>,
}

/// A program of Redis or Valkey: where `scripts/install-peers` puts it, or else on `PATH`.
pub fn peer_program(name: &str) -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let peers =
        env::var_os("RUTILE_PEERS").map_or_else(|| cache().join("rutile/peers"), Into::into);
    let installed = peers.join(name.split('-').next().unwrap_or(name)).join("bin").join(name);
    if installed.exists() { installed } else { name.into() }
}

pub struct Server {
    pub port: u16,
    pub is_peer: bool,
    pub contender: Contender,
    pub dir: PathBuf,
    child: Child,
}

impl Server {
    pub fn start(contender: &Contender, args: &[&str]) -> io::Result<Server> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let dir = env::temp_dir().join(format!("rutile-bench-{}-{port}", std::process::id()));
        fs::create_dir(&dir)?;
        let log = fs::File::create(dir.join("log"))?;
        let mut command = Command::new(&contender.program);
        command.args(["--port", &port.to_string(), "--bind", "127.0.0.1"]);
        if !contender.default_settings {
            command.args(["--save", "", "--appendonly", "no"]);
        }
        command.args(args).args(&contender.args);
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let own_cpus = sys::allowed_cpus()?;
        sys::pin(&contender.cpus)?;
        let child = command.spawn();
        sys::pin(&own_cpus)?;
        let (is_peer, contender) = (contender.shards.is_none(), contender.clone());
        let mut global = Server { port, is_peer, contender, dir, child: child? };
        wait_until("the server to start", || match global.child.try_wait()? {
            Some(_) => Err(io::Error::other(fs::read_to_string(global.dir.join("log"))?)),
            None => Ok(global.call(&["PING"]).is_ok()),
        })?;
        Ok(global)
    }

    /// Sends one command. The elements of an array come back as lines.
    pub fn call(&self, words: &[&str]) -> io::Result<String> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let bulks: String =
            words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        socket.write_all(format!("*{}\r\n{bulks}", words.len()).as_bytes())?;
        read_reply(&mut BufReader::new(socket))
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", words[0])))
    }

    pub fn info(&self, section: &str, field: &str) -> io::Result<String> {
        field_of(&self.call(&["INFO", section])?, field)
    }

    /// Loads data through one connection, so that every server gets it in the same order.
    pub fn fill(&self, fills: &[Fill]) -> io::Result<()> {
        fills.iter().try_for_each(|Fill { template, requests }| {
            let depth = FILL_PIPELINE_BYTES.div_ceil(Template::new(template, 0).bytes.len());
            let (template, role) = (template.clone(), Role::Measured);
            let traffic = Traffic { template, connections: 1, depth, allow_nil: false, role };
            Load::connect(self.port, &[traffic], 0)?.run(60 * TIMEOUT, *requests).map(drop)
        })
    }

    pub fn cpu_time_ns(&self) -> io::Result<u64> {
        sys::cpu_time_ns(self.child.id())
    }

    /// Resident bytes, with the pages that a forked child no longer shares. Never stalls the server.
    pub fn bytes_with_children(&self) -> io::Result<f64> {
        let bytes = |pid: &str, file: &str, field: &str| {
            let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
            number(field_of(&text, field)?.trim_end_matches(" kB")).map(|kb| kb * 1024.0)
        };
        let pid = self.child.id().to_string();
        let child =
            fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        // A child may have just ended.
        let copied =
            child.split(' ').filter_map(|child| bytes(child, "smaps_rollup", "Private_Dirty").ok());
        Ok(bytes(&pid, "status", "VmRSS")? + copied.sum::<f64>())
    }

    pub fn resident_bytes(&self) -> io::Result<f64> {
        // Unlike `status`, this file is exact.
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.child.id()))?;
        Ok(number(field_of(&rollup, "Rss")?.trim_end_matches(" kB"))? * 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Nothing useful can be done about a failure here.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

fn read_reply(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    match line.trim_end().split_at_checked(1) {
        Some(("+" | ":", text)) => Ok(text.into()),
        Some(("$", length)) => {
            let (mut text, bytes) =
                (String::new(), length.parse().map_or(0, |bytes: u64| bytes + 2));
            input.take(bytes).read_to_string(&mut text)?;
            Ok(text.strip_suffix("\r\n").unwrap_or_default().into())
        }
        Some(("*", length)) => {
            (0..length.parse().unwrap_or(0)).map(|_| Ok(read_reply(input)? + "\n")).collect()
        }
        _ => Err(io::Error::other(format!("unexpected reply {}", line.trim_end()))),
    }
}

fn field_of(lines: &str, field: &str) -> io::Result<String> {
    let value = lines.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.map(|text| text.trim().into()).ok_or_else(|| io::Error::other(format!("no {field}")))
}

pub fn number(text: &str) -> io::Result<f64> {
    text.parse().map_err(|_| io::Error::other(format!("not a number: {text}")))
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > TIMEOUT {
            return Err(io::Error::other(format!("timed out waiting for {what}")));
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

//! Server processes: Rutile or a stock peer, each with its own directory, port and log.
//!
//! A server is killed when dropped, and prints the end of its log if the test is failing.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{array, env, thread};

use rustix::process::{Pid, Signal, kill_process};
use rutile::util::slot::shard_of;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{Client, wait_until};

/// A loopback port that is reserved for one test while this value lives.
///
/// It stays bound but never listens, so a server that sets `SO_REUSEADDR` can bind it, also after a
/// restart.
pub struct Port {
    pub number: u16,
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Port {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let number = socket.local_addr().unwrap().as_socket().unwrap().port();
        Port { number, _reservation: socket }
    }
}

/// Returns the path of `redis-server`, `valkey-cli` or the like as `scripts/install-peers` installs
/// it, or else `name`, for a `PATH` search.
pub fn peer_program(name: &str) -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let peers =
        env::var_os("RUTILE_PEERS").map_or_else(|| cache().join("rutile/peers"), Into::into);
    let product = name.split('-').next().unwrap_or(name);
    let installed = peers.join(product).join("bin").join(name);
    if installed.exists() { installed } else { name.into() }
}

/// A builder for a server process. It listens on loopback and, by default, writes no files.
pub struct ServerBuilder {
    program: PathBuf,
    wrapper: Vec<String>,
    config_file: Option<String>,
    args: Vec<String>,
    shards: Option<usize>,
    persistent: bool,
    dir: TempDir,
}

impl ServerBuilder {
    fn new(program: PathBuf) -> ServerBuilder {
        let dir = tempfile::Builder::new().prefix("rutile-test-").tempdir().unwrap();
        let (wrapper, args) = Default::default();
        ServerBuilder {
            program,
            wrapper,
            config_file: None,
            args,
            shards: None,
            persistent: false,
            dir,
        }
    }

    pub fn shards(mut self, count: usize) -> ServerBuilder {
        self.shards = Some(count);
        self
    }

    pub fn driver(self, name: &str) -> ServerBuilder {
        self.args(&["--io-driver", name])
    }

    /// Adds arguments. They come last, so they override the ones set here.
    pub fn args(mut self, args: &[&str]) -> ServerBuilder {
        self.args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    /// Leaves `save` and `appendonly` at the server's defaults instead of turning them off.
    pub fn persistent(mut self) -> ServerBuilder {
        self.persistent = true;
        self
    }

    /// Creates a file in the server's working directory.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> ServerBuilder {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Starts the server with a `server.conf` that contains `text`.
    pub fn config(mut self, text: &str) -> ServerBuilder {
        self.config_file = Some("server.conf".into());
        self.file("server.conf", text)
    }

    /// Starts the server through `wrapper`, a command that executes its arguments, such as
    /// `prlimit`.
    pub fn wrapped_in(mut self, wrapper: &[&str]) -> ServerBuilder {
        self.wrapper = wrapper.iter().map(|word| word.to_string()).collect();
        self
    }

    /// Makes each of `syscalls` fail with `errno`, or kill the server if that is `None`.
    pub fn filter_syscalls(self, syscalls: &[libc::c_long], errno: Option<i32>) -> ServerBuilder {
        let program = self.compile_c("syscall_filter", &[]);
        let numbers: Vec<_> = syscalls.iter().map(ToString::to_string).collect();
        self.wrapped_in(&[&program, &errno.unwrap_or(0).to_string(), &numbers.join(",")])
    }

    /// Loads the C library `name` of this directory into the server.
    pub fn preload(self, name: &str) -> ServerBuilder {
        let library = self.compile_c(name, &["-shared", "-fPIC"]);
        self.wrapped_in(&["env", &format!("LD_PRELOAD={library}")])
    }

    /// Compiles `name`.c of this directory, and returns the path of the result.
    fn compile_c(&self, name: &str, flags: &[&str]) -> String {
        let source = format!("{}/tests/blackbox/support/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let output = self.dir.path().join(name);
        let status = Command::new("cc").args(flags).arg(source).arg("-o").arg(&output).status();
        assert!(status.unwrap().success());
        output.display().to_string()
    }

    /// Starts the server and waits until it serves commands.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_ready();
        // Without this, a host that refuses io_uring would test epoll twice and pass.
        if env::var_os("RUTILE_EXPECT_IO_URING").is_some() && server.launch.wrapper.is_empty() {
            let log = server.log();
            assert!(
                !log.contains("using epoll") && !log.contains("uses epoll"),
                "io_uring was expected"
            );
        }
        server
    }

    /// Starts the process without waiting, for a start-up that should fail or be observed.
    pub fn spawn(self) -> Server {
        let port = Port::reserve();
        Server { child: self.run(port.number), port, launch: self }
    }

    fn run(&self, port: u16) -> Child {
        let mut words = self.wrapper.clone();
        words.push(self.program.display().to_string());
        words.extend(self.config_file.clone());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["--port", &port.to_string(), "--bind", "127.0.0.1"]);
        if !self.persistent {
            command.args(["--save", "", "--appendonly", "no"]);
        }
        if let Some(count) = self.shards {
            command.args(["--shards", &count.to_string()]);
        }
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        command.args(&self.args).current_dir(&self.dir).stdin(Stdio::null());
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        child.unwrap_or_else(|error| {
            panic!("cannot run {}: {error} (scripts/install-peers installs the peers)", words[0])
        })
    }

    fn log_path(&self) -> PathBuf {
        self.dir.path().join("output.log")
    }
}

pub struct Server {
    child: Child,
    port: Port,
    launch: ServerBuilder,
}

impl Server {
    /// Returns a builder for Rutile, with four shards by default. `RUTILE_BINARY` overrides the
    /// executable.
    pub fn rutile() -> ServerBuilder {
        let program = env::var_os("RUTILE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rutile").into());
        ServerBuilder::new(std::path::absolute(program).unwrap()).shards(4)
    }

    pub fn redis() -> ServerBuilder {
        ServerBuilder::new(peer_program("redis-server"))
    }

    pub fn valkey() -> ServerBuilder {
        ServerBuilder::new(peer_program("valkey-server"))
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port()).expect("the server accepts a connection")
    }

    #[track_caller]
    pub fn resp3_client(&self) -> Client {
        let mut client = self.client();
        client.ok("HELLO 3");
        client
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> &Path {
        self.launch.dir.path()
    }

    pub fn shards(&self) -> usize {
        self.launch.shards.unwrap_or(1)
    }

    /// Returns the standard output and error of all runs so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.launch.log_path()).unwrap_or_default()).into_owned()
    }

    pub fn resident_bytes(&self) -> usize {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.pid())).unwrap();
        statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    }

    /// Returns the peak resident size since the server started.
    pub fn get_peak_resident_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    /// Returns a key that starts with `prefix` and belongs to `shard`, modulo the shard count.
    pub fn key_on_shard(&self, shard: usize, prefix: &str) -> String {
        let is_on_shard =
            |key: &String| shard_of(key.as_bytes(), self.shards()) == shard % self.shards();
        (0..100_000).map(|n| format!("{prefix}{n}")).find(is_on_shard).expect("no hash tag")
    }

    /// Returns distinct keys, spread over the shards: `let [a, b] = server.keys();`.
    pub fn keys<const N: usize>(&self) -> [String; N] {
        array::from_fn(|index| self.key_on_shard(index, &format!("key{index}:")))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        if signal == Signal::STOP {
            // The other threads keep running until one thread has received the signal.
            super::wait_until("every thread has stopped", || {
                let mut threads =
                    std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
                threads.all(|thread| {
                    std::fs::read_to_string(thread.path().join("stat"))
                        .is_ok_and(|stat| stat.contains(") T "))
                })
            });
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) {
        // Both fail only if the process has exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit()
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || !self.is_running());
        self.child.wait().unwrap()
    }

    /// Kills the server if it is running, and starts it again with the same port and directory.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn(&[]);
        self.wait_ready();
    }

    /// As `restart`, without waiting, and with `args` added for all later runs.
    pub fn respawn(&mut self, args: &[&str]) {
        self.kill();
        self.launch.args.extend(args.iter().map(|arg| arg.to_string()));
        self.child = self.launch.run(self.port());
    }

    /// Sets the shard count of the next start.
    pub fn set_shards(&mut self, count: usize) {
        self.launch.shards = Some(count);
    }

    /// Waits until PING gets any reply other than LOADING.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        wait_until("the server is ready", || {
            assert!(self.is_running(), "the server exited while starting");
            let reply = Client::connect(self.port()).and_then(|mut client| client.try_call("PING"));
            reply.is_ok_and(|reply| !reply.matches("-LOADING..."))
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let ServerBuilder { program, args, .. } = &self.launch;
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {} {args:?}, {} shard(s)", program.display(), self.shards());
            eprintln!("{}", lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

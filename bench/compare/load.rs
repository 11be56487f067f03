//! The load generator: one thread. A connection sends its next pipeline when the previous one has
//! been answered in full, or else when a schedule says so.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use crate::replies::ReplyCounter;
use crate::sys::{Epoll, Event};
use crate::template::Template;

const READ_BYTES: usize = 256 << 10;
const STALL_MS: i32 = 30_000;

/// A set of connections that all send the same kind of request.
#[derive(Clone)]
pub struct Traffic {
    pub template: String,
    pub connections: usize,
    pub depth: usize,
    pub allow_nil: bool,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The requests that are counted and timed. A load has one such traffic, and it comes first.
    Measured,
    /// The same in an open loop, at so many requests a second. A request is timed from when it was
    /// due, so one that finds every connection busy is late, and not left out.
    Offered(u64),
    /// Sends one request for every so many measured ones.
    OnePer(u64),
    /// Sends its request once, then reads whatever comes.
    Listener,
}

pub struct Outcome {
    pub requests: u64,
    pub elapsed: Duration,
    /// From sending a pipeline to its last reply.
    pub latencies: Vec<Duration>,
}

struct Flow {
    template: Template,
    role: Role,
    copies_per_pipeline: usize,
    sent_requests: u64,
    idle: Vec<usize>,
}

struct Connection {
    socket: TcpStream,
    flow: usize,
    output: Vec<u8>,
    unsent: std::ops::Range<usize>,
    counter: ReplyCounter,
    awaited_replies: usize,
    sent_at: Instant,
}

pub struct Load {
    epoll: Epoll,
    flows: Vec<Flow>,
    connections: Vec<Connection>,
    input: Vec<u8>,
    pipelines_in_flight: usize,
    latencies: Vec<Duration>,
    start: Instant,
    deadline: Instant,
    request_limit: u64,
}

impl Load {
    pub fn connect(port: u16, traffic: &[Traffic], seed: u64) -> io::Result<Load> {
        let mut load = Load {
            epoll: Epoll::new()?,
            flows: Vec::new(),
            connections: Vec::new(),
            input: vec![0; READ_BYTES],
            pipelines_in_flight: 0,
            latencies: Vec::new(),
            start: Instant::now(),
            deadline: Instant::now(),
            request_limit: 0,
        };
        traffic.iter().try_for_each(|traffic| load.add_flow(port, traffic, seed))?;
        Ok(load)
    }

    fn add_flow(&mut self, port: u16, traffic: &Traffic, seed: u64) -> io::Result<()> {
        let template = Template::new(&traffic.template, seed << 8 | self.flows.len() as u64);
        let copies_per_pipeline = traffic.depth.div_ceil(template.requests);
        let first = self.connections.len();
        for index in first..first + traffic.connections {
            let socket = connect(port)?;
            self.epoll.add(&socket, index)?;
            self.connections.push(Connection {
                socket,
                flow: self.flows.len(),
                output: template.bytes.repeat(copies_per_pipeline),
                unsent: 0..0,
                counter: ReplyCounter::new(traffic.allow_nil),
                awaited_replies: 0,
                sent_at: Instant::now(),
            });
        }
        let (role, idle) = (traffic.role, (first..self.connections.len()).collect());
        self.flows.push(Flow { template, role, copies_per_pipeline, sent_requests: 0, idle });
        Ok(())
    }

    /// Sends for `duration` or up to `most_requests`, then waits for every reply.
    pub fn run(&mut self, duration: Duration, most_requests: u64) -> io::Result<Outcome> {
        self.flows.iter_mut().for_each(|flow| flow.sent_requests = 0);
        self.start = Instant::now();
        (self.deadline, self.request_limit) = (self.start + duration, most_requests);
        if let Role::Offered(per_second) = self.flows[0].role {
            self.request_limit = (per_second as f64 * duration.as_secs_f64()) as u64;
        }
        let mut events = [Event::default(); 256];
        loop {
            (0..self.flows.len()).try_for_each(|flow| self.send_due(flow))?;
            let Flow { role, sent_requests, idle, .. } = &self.flows[0];
            let on_schedule = matches!(role, Role::Offered(_))
                && *sent_requests < self.request_limit
                && !idle.is_empty();
            if self.pipelines_in_flight == 0 && !on_schedule {
                break;
            }
            // A sleep would be too coarse for the schedule.
            let ready = self.epoll.wait(&mut events, if on_schedule { 0 } else { STALL_MS })?;
            if ready.is_empty() && !on_schedule {
                return Err(io::Error::other("the server stopped answering"));
            }
            ready.iter().try_for_each(|event| self.serve(event.token as usize))?;
        }
        let (requests, elapsed) = (self.flows[0].sent_requests, self.start.elapsed());
        Ok(Outcome { requests, elapsed, latencies: std::mem::take(&mut self.latencies) })
    }

    /// Sends a pipeline on each of the flow's idle connections, as far as its role allows.
    fn send_due(&mut self, flow: usize) -> io::Result<()> {
        let measured = self.flows[0].sent_requests;
        let flow = &mut self.flows[flow];
        while let Some(&index) = flow.idle.last() {
            let (now, sent) = (Instant::now(), flow.sent_requests);
            let due_at = match flow.role {
                Role::Offered(per_second) => {
                    self.start + Duration::from_secs_f64(sent as f64 / per_second as f64)
                }
                _ => now,
            };
            let limit = match flow.role {
                Role::Measured if now >= self.deadline && sent > 0 => 0,
                Role::Offered(_) if now < due_at => 0,
                Role::Measured | Role::Offered(_) => self.request_limit,
                Role::OnePer(share) => measured / share,
                Role::Listener => u64::MAX,
            };
            let due = limit.saturating_sub(sent) as usize;
            let copies = due.div_ceil(flow.template.requests).min(flow.copies_per_pipeline);
            if copies == 0 {
                break;
            }
            flow.idle.pop();
            flow.sent_requests += (copies * flow.template.requests) as u64;
            self.pipelines_in_flight += 1;
            self.connections[index].send(&mut flow.template, copies, due_at)?;
        }
        Ok(())
    }

    fn serve(&mut self, index: usize) -> io::Result<()> {
        let connection = &mut self.connections[index];
        connection.flush()?;
        let replies = connection.receive(&mut self.input)?;
        let was_waiting = connection.awaited_replies > 0;
        connection.awaited_replies = connection.awaited_replies.saturating_sub(replies);
        if !was_waiting || connection.awaited_replies > 0 {
            return Ok(());
        }
        self.pipelines_in_flight -= 1;
        let flow = connection.flow;
        match self.flows[flow].role {
            Role::Listener => return Ok(()),
            Role::Measured | Role::Offered(_) => self.latencies.push(connection.sent_at.elapsed()),
            Role::OnePer(_) => {}
        }
        self.flows[flow].idle.push(index);
        self.send_due(flow)
    }
}

/// Returns once the server has accepted and answered, so that its backlog never overflows.
fn connect(port: u16) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_millis(STALL_MS as u64)))?;
    socket.write_all(b"PING\r\n")?;
    let mut reply = *b"+PONG\r\n";
    socket.read_exact(&mut reply)?;
    if &reply != b"+PONG\r\n" {
        return Err(io::Error::other("the server refused a connection"));
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl Connection {
    fn send(&mut self, template: &mut Template, copies: usize, now: Instant) -> io::Result<()> {
        self.unsent = 0..copies * template.bytes.len();
        template.renumber(&mut self.output[self.unsent.clone()]);
        (self.awaited_replies, self.sent_at) = (copies * template.replies, now);
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.socket.write(&self.output[self.unsent.clone()]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => self.unsent.start += written?,
            }
        }
        Ok(())
    }

    /// Reads all that has arrived, and returns the number of complete replies in it.
    fn receive(&mut self, input: &mut [u8]) -> io::Result<usize> {
        let mut replies = 0;
        loop {
            let kept = self.counter.unfinished.len();
            input[..kept].copy_from_slice(&self.counter.unfinished);
            let filled = match self.socket.read(&mut input[kept..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(replies),
                Ok(0) => return Err(io::Error::other("the server closed a connection")),
                read => kept + read?,
            };
            replies += self.counter.count(&input[..filled])?;
            if filled < input.len() {
                return Ok(replies);
            }
        }
    }
}

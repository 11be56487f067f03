//! Fixed interleavings in which a client disconnects while work for it is in flight.

use fastrand::Rng;

use super::{START_MS, SimulatedServer};

/// Returns a server whose clients are all on one reactor.
fn machine() -> SimulatedServer {
    let mut machine = SimulatedServer::new(1, &mut Rng::with_seed(0));
    machine.set_time(START_MS);
    machine.run_until_idle();
    machine
}

impl SimulatedServer {
    fn publish_line(&mut self, client: usize, line: &str) {
        self.sockets[client].unsent.extend(line.bytes().chain(*b"\r\n"));
        self.deliver(client, usize::MAX);
        self.frontends[0].publish();
    }
}

#[test]
fn a_killed_client_runs_nothing_after_the_kill() {
    let mut machine = machine();
    machine.publish_line(0, "CLIENT KILL ID 2");
    machine.workers[0].work_until(machine.frontends[0].get_awaited_position(), &mut || ());
    machine.publish_line(1, "SET late 1");
    machine.run_until_idle();
    machine.publish_line(0, "EXISTS late");
    machine.run_until_idle();
    assert_eq!(machine.sockets[0].received, b":1\r\n:0\r\n");
}

#[test]
fn a_waiter_that_has_gone_takes_no_element() {
    let mut machine = machine();
    machine.publish_line(1, "BLPOP jobs 0");
    machine.publish_line(2, "BLPOP jobs 0");
    machine.run_until_idle();
    machine.publish_line(0, "RPUSH jobs x");
    machine.frontends[0].connections.handle_eof(machine.sockets[1].slot);
    machine.run_until_idle();
    assert_eq!(machine.sockets[2].received, b"*2\r\n$4\r\njobs\r\n$1\r\nx\r\n");
}

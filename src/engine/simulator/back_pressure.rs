//! A reactor that is slow to deliver applies backpressure to the publishers on other reactors.

use fastrand::Rng;

use super::{START_MS, SimulatedServer};

const MESSAGES: usize = 2000;
const MESSAGE_BYTES: usize = 10_000;

#[test]
fn a_publisher_waits_for_its_subscribers_reactor_and_then_goes_on() {
    let mut machine = SimulatedServer::new(2, &mut Rng::with_seed(1));
    let on = |reactor| machine.sockets.iter().position(|it| it.reactor == reactor).unwrap();
    let (publisher, subscriber) = (on(0), on(1));
    machine.set_time(START_MS);
    machine.sockets[subscriber].unsent.extend(b"SUBSCRIBE news\r\n");
    machine.deliver(subscriber, usize::MAX);
    machine.run_until_idle();

    let request = format!("PUBLISH news {}\r\n", "x".repeat(MESSAGE_BYTES));
    machine.sockets[publisher].unsent.extend(request.repeat(MESSAGES).as_bytes());
    machine.deliver(publisher, usize::MAX);
    while machine.frontends[0].has_work() {
        machine.frontends[0].publish();
        machine.workers[0].work_until(machine.frontends[0].get_awaited_position(), &mut || ());
        machine.retire(0);
    }
    let published =
        |machine: &SimulatedServer| machine.sockets[publisher].received.len() / b":1\r\n".len();
    assert!((1..MESSAGES / 4).contains(&published(&machine)));

    machine.run_until_idle();
    assert_eq!(published(&machine), MESSAGES);
    assert!(machine.sockets[subscriber].received.len() > MESSAGES * MESSAGE_BYTES);
}

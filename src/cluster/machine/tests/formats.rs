//! Packets and `nodes.conf`, whole and damaged.

use super::World;
use crate::cluster::machine::{Machine, Output, Takeover};
use crate::cluster::packet::{Body, Message, Packet};

/// Packets of most kinds, as a running node sends them.
fn samples(world: &mut World) -> Vec<Packet> {
    let (gone, node) = (world.hosts[5].id, world.node(3));
    let mut config = (*node.config).clone();
    config.cluster_announce_hostname = "db-3.example".into();
    node.configure(config.into());
    node.forget(gone.as_ref()).unwrap();
    node.publish(Message { is_sharded: true, channel: b"news".into(), payload: vec![0; 70] });
    node.fail_over(Takeover::WithMaster).unwrap();
    node.fail_over(Takeover::WithVotes).unwrap();
    node.settle();
    node.announce(node.links_to_all());
    node.send(node.links_to_all(), Body::Fail(gone));
    node.send(node.links_to_all(), Body::Update(gone, 9, Box::new((5..900).collect())));
    let sent = node.outputs.drain(..).filter_map(|output| match output {
        Output::Send(_, packet) => Some(*packet),
        _ => None,
    });
    sent.collect()
}

#[test]
fn packets_decode_as_they_were_and_damaged_ones_do_no_harm() {
    let mut world = World::formed(1, 3, 6, 2000);
    let packets = samples(&mut world);
    assert!(packets.len() >= 6);
    for (packet, is_tls) in packets.iter().zip([false, true].into_iter().cycle()) {
        let mut bytes = Vec::new();
        packet.encode(is_tls, &mut bytes);
        assert_eq!(Packet::decode(&bytes, is_tls), Ok(Some((packet.clone(), bytes.len()))));
        assert_eq!(Packet::decode(&bytes[..bytes.len() - 1], is_tls), Ok(None));
        for _ in 0..300 {
            let (mut damaged, rng) = (bytes.clone(), &mut world.rng);
            let at = if rng.bool() { rng.usize(..80) } else { rng.usize(2128..bytes.len()) };
            damaged[at] = rng.u8(..);
            if let Ok(Some((packet, _))) = Packet::decode(&damaged, is_tls) {
                let node = world.node(0);
                let link = node.accept("127.0.0.1".into(), "127.0.0.1".into());
                node.receive(link, packet);
                node.settle();
            }
        }
    }
    let node = world.node(0);
    Machine::new(node.config.clone(), node.now, fastrand::Rng::with_seed(1))
        .load(&node.to_file())
        .unwrap();
}

#[test]
fn a_file_is_written_as_it_was_read() {
    let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    let text = format!(
        "{a} 10.0.0.1:6379@16379,,tls-port=0,shard-id={c} myself,master - 0 0 3 connected 0-10 12 [12->-{b}] [13-<-{b}]\n\
         {c} ::1:7001@9,db.example,tls-port=7443,nodename=third,shard-id={b} slave,fail {b} 0 0 4 disconnected\n\
         {b} 10.0.0.2:7002@17002,,tls-port=0,shard-id={b} master - 0 0 4 disconnected 13-16383\n\
         vars currentEpoch 7 lastVoteEpoch 5\n"
    );
    let blank = || Machine::new(Default::default(), 0, fastrand::Rng::with_seed(1));
    let mut machine = blank();
    machine.load(&text).unwrap();
    assert_eq!(machine.to_file(), text);
    for (good, bad) in [
        ("13-16383", "13-16384"),
        ("myself,", ""),
        (":7002@", "@"),
        ("Epoch 7", "Epoch -7"),
        ("[12->", "[12-="),
    ] {
        assert!(blank().load(&text.replace(good, bad)).is_err(), "{bad}");
    }
}

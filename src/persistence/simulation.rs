//! The journal on a simulated disk and without threads, for the engine's simulator.

use std::sync::Arc;

use super::replay;
use crate::client::dispatch;
use crate::config::Config;
use crate::db::Exclusive;
use crate::formats::disk::simulated::SimulatedDisk;
use crate::formats::journal::{Store, Writer};
use crate::resp::Reply;

fn open_store(disk: SimulatedDisk) -> Store {
    Store::open(Arc::new(disk), "journal").unwrap()
}

/// Starts a journal on `disk`, before any write.
pub fn attach_journal(cx: &mut Exclusive, disk: SimulatedDisk) {
    let mut store = open_store(disk);
    let (generation, segments) = store.create_generation(cx.shared.shard_count).unwrap();
    store.update(|manifest| manifest.rebase(None, 0, Some(generation))).unwrap();
    cx.shared.services.persistence.attach_writer(cx, Arc::new(Writer::new(segments, 0)));
}

/// Replays the journal on `disk` in a new server, and returns that server's reply to DEBUG DIGEST.
pub fn recover_digest(disk: &SimulatedDisk, config: Config) -> Vec<u8> {
    let shared = Arc::new(crate::server::offline(config).unwrap());
    let (mut dataset, journal_end) =
        replay::replay_journal(&shared, &open_store(disk.clone()), &0.into()).unwrap();
    assert!(journal_end.corruption.is_none());
    let (args, mut reply) = ([&b"debug"[..], b"digest"], Reply::default());
    let command = shared.commands.check(&args).unwrap();
    dataset
        .with_context(&shared, |cx| dispatch::invoke_handler(cx, command, &args, &mut reply))
        .unwrap();
    reply.contiguous().to_vec()
}

//! Syncs several files in parallel, so that the file system commits them together and a journal
//! with many segments takes no longer than a single file.

use std::io;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::File;

type Request = (Arc<dyn File>, Sender<io::Result<()>>);

/// The default pool has no threads, and syncs files sequentially.
#[derive(Default)]
pub struct SyncPool(Option<Sender<Request>>);

impl SyncPool {
    /// The threads end when the pool is dropped.
    pub fn with_threads(count: usize) -> io::Result<SyncPool> {
        let (sender, requests) = crossbeam_channel::unbounded::<Request>();
        for _ in 0..count {
            let requests = requests.clone();
            let serve =
                move || requests.iter().for_each(|(file, done)| drop(done.send(file.sync())));
            std::thread::Builder::new().name("sync".into()).spawn(serve)?;
        }
        Ok(SyncPool((count > 0).then_some(sender)))
    }

    /// Returns the result for each of `files`, in order.
    pub fn sync_all(&self, files: &[Arc<dyn File>]) -> Vec<io::Result<()>> {
        let (Some(threads), [first, others @ ..]) = (&self.0, files) else {
            return files.iter().map(|file| file.sync()).collect();
        };
        let ask = |file: &Arc<dyn File>| {
            let (done, result) = crossbeam_channel::bounded(1);
            threads.send((file.clone(), done)).expect("the threads outlive the pool");
            result
        };
        let pending: Vec<_> = others.iter().map(ask).collect();
        let results =
            pending.into_iter().map(|result| result.recv().expect("every request is answered"));
        std::iter::once(first.sync()).chain(results).collect()
    }
}

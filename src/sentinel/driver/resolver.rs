//! Name lookups on threads of their own, since one can take many seconds.

use std::net::IpAddr;
use std::sync::Arc;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::transport::socket::resolve_host;

const THREADS: usize = 4;

/// The queues need no bound: the machine has a limit on names, and asks once for each.
pub struct Resolver {
    pub questions: Sender<String>,
    pub answers: Receiver<(String, Option<IpAddr>)>,
}

impl Resolver {
    pub fn start(waker: mio::Waker) -> io::Result<Self> {
        let (questions, asked) = unbounded::<String>();
        let (answered, answers) = unbounded();
        let waker = Arc::new(waker);
        for _ in 0..THREADS {
            let (asked, answered, waker) = (asked.clone(), answered.clone(), waker.clone());
            thread::Builder::new().name("resolver".into()).spawn(move || {
                for host in asked {
                    let ip = resolve_host(&host);
                    // Either fails only once the driver has gone.
                    let _ = (answered.send((host, ip)), waker.wake());
                }
            })?;
        }
        Ok(Resolver { questions, answers })
    }
}

//! Figures other than the cost of a request: memory, idling and expiry.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use crate::load::Load;
use crate::scenario::{Fill, Gauge, Limit, Reading, fill, row};
use crate::server::{Server, number};

const SETTLE_TIME: Duration = Duration::from_millis(200);
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(5);

fn absolute(name: impl Into<String>, most: f64, read: Reading) -> Gauge {
    Gauge { name: name.into(), read, payload: 0.0, limit: Limit::Absolute(most) }
}

/// Several figures of one experiment, which is made once for each contender.
pub fn together<const N: usize>(
    subject: &str,
    figures: [(&str, Limit); N],
    experiment: impl Fn(&Server) -> io::Result<[f64; N]> + 'static,
) -> [Gauge; N] {
    let shared = Rc::new((experiment, RefCell::new(HashMap::new())));
    std::array::from_fn(|index| {
        let (shared, (figure, limit)) = (Rc::clone(&shared), figures[index]);
        let read = move |global: &Server| {
            let (experiment, known) = (&shared.0, &mut *shared.1.borrow_mut());
            if !known.contains_key(&global.contender.name) {
                known.insert(global.contender.name.clone(), experiment(global)?);
            }
            Ok(known[&global.contender.name][index])
        };
        Gauge { name: format!("{subject}: {figure}"), read: Box::new(read), payload: 0.0, limit }
    })
}

/// Resident bytes for each of the `units` keys or elements that `data` creates.
///
/// `data` should end with reads, which let a peer finish rehashing and free its old table.
pub fn bytes_per(name: &str, units: u64, payload: u64, ratio: f64, data: Vec<Fill>) -> Gauge {
    let read = Box::new(move |global: &Server| {
        let before = global.resident_bytes()?;
        global.fill(&data)?;
        if global.is_peer {
            // Stands for the ten seconds in which their allocator returns free pages by itself.
            settled_resident_bytes(global)?;
            global.call(&["MEMORY", "PURGE"])?;
        }
        Ok((settled_resident_bytes(global)? - before) / units as f64)
    });
    Gauge {
        name: format!("bytes per {name}"),
        read,
        payload: payload as f64,
        limit: Limit::Ratio(ratio),
    }
}

/// Waits for rehashing and the release of buffers, which show as a moving figure.
pub fn settled_resident_bytes(global: &Server) -> io::Result<f64> {
    let mut bytes = global.resident_bytes()?;
    for _ in 0..25 {
        sleep(SETTLE_TIME);
        let before = std::mem::replace(&mut bytes, global.resident_bytes()?);
        if (bytes - before).abs() < bytes / 1000.0 {
            break;
        }
    }
    Ok(bytes)
}

pub fn idle_connection_bytes(connections: usize, most: f64) -> Gauge {
    let read = move |global: &Server| {
        let traffic = |count| row("", 1, "PING").connections(count).traffic;
        // Buffers that all connections share are touched first, and so not counted.
        Load::connect(global.port, &traffic(50), 0)?.run(SETTLE_TIME, u64::MAX)?;
        let before = global.resident_bytes()?;
        let _open = Load::connect(global.port, &traffic(connections), 0)?;
        Ok((settled_resident_bytes(global)? - before) / connections as f64)
    };
    absolute("bytes per idle connection", most, Box::new(read))
}

pub fn idle_cpu_percent(most: f64, data: Fill) -> Gauge {
    let read = move |global: &Server| {
        global.fill(std::slice::from_ref(&data))?;
        settled_resident_bytes(global)?;
        let (start, before_ns) = (Instant::now(), global.cpu_time_ns()?);
        sleep(Duration::from_secs(1));
        Ok(100.0 * (global.cpu_time_ns()? - before_ns) as f64 / start.elapsed().as_nanos() as f64)
    };
    absolute("idle CPU, % of a core", most, Box::new(read))
}

pub fn used_memory(global: &Server) -> io::Result<f64> {
    number(&global.info("memory", "used_memory")?)
}

/// The time from the instant at which all keys of `data` expire until 90% of their memory is back.
pub fn mass_expiry_ms(
    name: &str,
    most: f64,
    data: Fill,
    memory: fn(&Server) -> io::Result<f64>,
) -> Gauge {
    let read = move |global: &Server| {
        let (empty, start) = (memory(global)?, Instant::now());
        // The first load shows how far away the instant must be for the second to end before it.
        global.fill(std::slice::from_ref(&data))?;
        let instant = SystemTime::now() + 2 * start.elapsed() + Duration::from_millis(500);
        let unix_ms =
            instant.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?.as_millis();
        global.fill(&[fill(data.requests, format!("{} PXAT {unix_ms}", data.template))])?;
        let goal = empty + (memory(global)? - empty) / 10.0;
        let ahead = instant.duration_since(SystemTime::now());
        sleep(ahead.map_err(|_| io::Error::other("the keys expired while loading"))?);
        let expired = Instant::now();
        while memory(global)? > goal {
            if expired.elapsed() > EXPIRY_TIMEOUT {
                return Ok(f64::INFINITY);
            }
            sleep(Duration::from_millis(20));
        }
        Ok(expired.elapsed().as_secs_f64() * 1e3)
    };
    absolute(name, most, Box::new(read))
}

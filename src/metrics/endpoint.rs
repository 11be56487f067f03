//! The Prometheus endpoint: a minimal HTTP server on its own threads.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::exposition::Scrape;
use crate::config::Config;
use crate::db::{ServerHandle, Task};

const MAX_REQUEST_BYTES: usize = 8192;
/// The timeout for each stage of a scrape: reading the request, collecting, and writing the
/// response.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The number of concurrent connections, so that a stalled one does not block a scraper.
const THREADS: usize = 4;

pub fn start(config: &Config, shared: &Arc<ServerHandle>) -> io::Result<()> {
    let listener = TcpListener::bind((&*config.metrics_bind, config.metrics_port))?;
    log::info!("Serving metrics at http://{}/metrics", listener.local_addr()?);
    for _ in 0..THREADS {
        let (listener, shared) = (listener.try_clone()?, Arc::clone(shared));
        thread::Builder::new().name("metrics".into()).spawn(move || {
            for socket in listener.incoming() {
                if let Err(error) = socket.and_then(|socket| serve(socket, &shared)) {
                    log::debug!("A request for metrics failed: {error}");
                    // Without free descriptors, accept fails immediately and repeatedly.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        })?;
    }
    Ok(())
}

fn serve(mut socket: TcpStream, shared: &ServerHandle) -> io::Result<()> {
    let request = read_head(&mut socket)?;
    let mut words = request.split([' ', '?']);
    let (method, path) = (words.next(), words.next());
    let (status, body) = match (method, path) {
        (Some("GET" | "HEAD"), Some("/metrics" | "/")) => match take_scrape(shared) {
            Some(scrape) => ("200 OK", scrape.render()),
            None => ("503 Service Unavailable", "The server is busy.\n".into()),
        },
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "Metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", "Use GET.\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == Some("HEAD") { "" } else { &body },
    );
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.write_all(response.as_bytes())
}

fn read_head(socket: &mut TcpStream) -> io::Result<String> {
    let (deadline, mut head, mut len) = (Instant::now() + TIMEOUT, [0; MAX_REQUEST_BYTES], 0);
    while memchr::memmem::find(&head[..len], b"\r\n\r\n").is_none() {
        // A timeout of zero is an error.
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match socket.read(&mut head[len..])? {
            0 => return Err(io::Error::other("the request is cut short or too long")),
            count => len += count,
        }
    }
    Ok(String::from_utf8_lossy(&head[..len]).into())
}

fn take_scrape(shared: &ServerHandle) -> Option<Scrape> {
    // Behind a busy script, tasks would accumulate.
    if shared.get_busy_error().is_some() {
        return None;
    }
    let (sender, receiver) = crossbeam_channel::bounded(1);
    shared.submit(Task::exclusive(move |cx| _ = sender.send(Scrape::take(cx))));
    receiver.recv_timeout(TIMEOUT).ok()
}

//! Sentinel's listening sockets.

pub fn accept(listener: &socket2::Socket, config: &Config) -> io::Result<(Stream, Endpoints)> {
    let (stream, remote) = listener.accept()?;
    if !remote.is_unix() {
        configure_stream(&stream, config)?;
    }
    let show = |address: &SockAddr| match address.as_socket() {
        Some(address) => address.to_string(),
        None => format!("{}:0", config.unixsocket),
    };
    let endpoints = Endpoints {
        remote: show(&remote),
        local: show(&stream.local_addr()?),
        is_local: remote.as_socket().is_none_or(|address| address.ip().is_loopback()),
        fd: stream.as_raw_fd(),
    };
    Ok((stream, endpoints))
}

use std::io;
use std::os::fd::AsRawFd;

use socket2::{SockAddr, Socket as Stream};

use crate::config::Config;
use crate::sentinel::service::Endpoints;
use crate::transport::listener::{Listener, Transport};
use crate::transport::socket::configure_stream;

pub fn listen(config: &Config) -> io::Result<Vec<Listener>> {
    let mut listeners = Listener::bind_tcp(config, config.port, Transport::Tcp)?;
    listeners.extend(Listener::bind_tcp(config, config.tls_port, Transport::Tls)?);
    listeners.extend(Listener::bind_unix(config)?);
    if listeners.is_empty() {
        return Err(io::Error::other("Configured to not listen anywhere, exiting."));
    }
    Ok(listeners)
}

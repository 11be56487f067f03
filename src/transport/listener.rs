//! Listening sockets, created from the configuration.

use std::fs::Permissions;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Config;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Tls,
    Unix,
}

pub struct Listener {
    pub transport: Transport,
    pub socket: Socket,
    /// The address or path, for the log.
    pub name: String,
}

impl Listener {
    /// Returns a listener for each `bind` address, or none if `port` is zero.
    pub fn bind_tcp(config: &Config, port: u16, transport: Transport) -> io::Result<Vec<Listener>> {
        let mut listeners = Vec::new();
        for host in config.bind.iter().filter(|host| port != 0 && !host.is_empty()) {
            let (is_optional, host) =
                host.strip_prefix('-').map_or((false, &host[..]), |host| (true, host));
            match resolve(host, port)
                .and_then(|address| listen(&address.into(), address.to_string(), transport, config))
            {
                Ok(listener) => listeners.push(listener),
                Err(error) if is_optional && error.kind() != io::ErrorKind::AddrInUse => {}
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT)
                    ) => {}
                Err(error) => {
                    let what =
                        format!("Failed listening on port {port}: could not bind {host}: {error}");
                    return Err(io::Error::new(error.kind(), what));
                }
            }
        }
        Ok(listeners)
    }

    pub fn bind_unix(config: &Config) -> io::Result<Option<Listener>> {
        let path = &config.unixsocket;
        if path.is_empty() {
            return Ok(None);
        }
        // A socket file from an earlier run would make the bind fail.
        let _ = std::fs::remove_file(path);
        let listener = SockAddr::unix(path)
            .and_then(|address| listen(&address, path.clone(), Transport::Unix, config));
        let listener = listener.map_err(|error| {
            io::Error::other(format!("Failed opening Unix socket {path}: {error}"))
        })?;
        if !config.unixsocketgroup.is_empty() {
            let unknown = || io::Error::other(format!("No such group: {}", config.unixsocketgroup));
            let group = crate::process::group_id(&config.unixsocketgroup).ok_or_else(unknown)?;
            std::os::unix::fs::chown(path, None, Some(group))?;
        }
        if config.unixsocketperm != 0 {
            std::fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
        }
        Ok(Some(listener))
    }
}

fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    match host {
        "*" => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        "::*" => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        _ => (host, port)
            .to_socket_addrs()?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or(io::ErrorKind::NotFound.into()),
    }
}

fn listen(
    address: &SockAddr,
    name: String,
    transport: Transport,
    config: &Config,
) -> io::Result<Listener> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.domain() == Domain::IPV6 {
        socket.set_only_v6(true)?;
    }
    if config.socket_mark_id != 0 {
        socket.set_mark(config.socket_mark_id)?;
    }
    socket.bind(address)?;
    socket.listen(config.tcp_backlog)?;
    let name = if transport == Transport::Tls { name + " (TLS)" } else { name };
    Ok(Listener { transport, socket, name })
}

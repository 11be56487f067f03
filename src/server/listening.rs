//! Updates the listeners and their certificates from the configuration.

use std::sync::Arc;

use crate::config::{Config, SetError};
use crate::net::Acceptor;
use crate::transport::listener::{Listener, Transport};
use crate::transport::tls::Tls;

/// A setting that could not be put into effect.
pub struct Failure {
    setting: &'static str,
    /// Redis's error text, which clients match on.
    summary: &'static str,
    pub cause: String,
}

impl From<Failure> for SetError {
    fn from(failure: Failure) -> Self {
        SetError::refused(failure.setting, failure.summary)
    }
}

/// Applies what differs from `old`, or everything if that is `None`. After a failure, a call with
/// the two swapped restores the earlier state.
pub fn update(acceptor: &Acceptor, config: &Config, old: Option<&Config>) -> Result<(), Failure> {
    if old.is_none_or(|old| old.tls_changes != config.tls_changes) {
        let tls = Tls::load(config).map_err(|cause| Failure {
            setting: "tls-cert-file",
            summary: "Unable to update TLS configuration. Check server logs.",
            cause,
        })?;
        *acceptor.tls.lock() = tls.map(Arc::new);
    }
    let is_rebound = old.is_some_and(|old| old.bind != config.bind);
    let ports = [
        (Transport::Tcp, "port", config.port, old.map(|old| old.port)),
        (Transport::Tls, "tls-port", config.tls_port, old.map(|old| old.tls_port)),
    ];
    let moved = ports.iter().filter(|(_, _, port, old)| is_rebound || Some(*port) != *old);
    acceptor.change_listeners(|open| {
        // The new addresses may overlap the old ones, so those close first.
        open.retain(|listener| !moved.clone().any(|moved| moved.0 == listener.transport));
        for &(transport, setting, port, _) in moved {
            let (setting, summary) = match is_rebound {
                true => ("bind", "Failed to bind to specified addresses."),
                false => (setting, "Unable to listen on this port. Check server logs."),
            };
            let bound = Listener::bind_tcp(config, port, transport);
            open.extend(bound.map_err(|error| Failure {
                setting,
                summary,
                cause: error.to_string(),
            })?);
        }
        Ok(())
    })
}

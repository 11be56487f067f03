//! TLS through OpenSSL, without socket I/O, so that every driver and link shares it.
//!
//! [`Tls`] holds the contexts that the `tls-*` settings describe. A reload creates a new one, and
//! open [`Session`]s keep the previous one.

mod context;
mod session;

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use openssl::ssl::{Ssl, SslContext, SslVerifyMode};
pub use session::Session;

use crate::config::{Config, TlsAuthClients};
use crate::util::clock;

const REQUIRE_CERTIFICATE: SslVerifyMode =
    SslVerifyMode::PEER.union(SslVerifyMode::FAIL_IF_NO_PEER_CERT);

pub struct Tls {
    server_context: SslContext,
    client_context: SslContext,
    /// From `tls-auth-clients`.
    client_verification: SslVerifyMode,
}

impl Tls {
    /// Reads the certificates and keys. Returns `None` if no setting enables TLS.
    pub fn load(config: &Config) -> Result<Option<Tls>, String> {
        if config.tls_port == 0 && !config.tls_replication && !config.tls_cluster {
            return Ok(None);
        }
        let server_context = context::build_server_context(config)?;
        let client_context =
            context::build_client_context(config)?.unwrap_or_else(|| server_context.clone());
        let client_verification = match config.tls_auth_clients {
            TlsAuthClients::Yes => REQUIRE_CERTIFICATE,
            TlsAuthClients::Optional => SslVerifyMode::PEER,
            TlsAuthClients::No => SslVerifyMode::NONE,
        };
        Ok(Some(Tls { server_context, client_context, client_verification }))
    }

    /// Starts the server side of a client's connection.
    pub fn accept(&self) -> io::Result<Session> {
        self.accept_with(self.client_verification)
    }

    /// Starts the server side of a cluster link, which always requires a certificate.
    pub fn accept_peer(&self) -> io::Result<Session> {
        self.accept_with(REQUIRE_CERTIFICATE)
    }

    fn accept_with(&self, verification: SslVerifyMode) -> io::Result<Session> {
        let mut ssl = Ssl::new(&self.server_context)?;
        ssl.set_verify(verification);
        ssl.set_accept_state();
        Session::new(ssl)
    }

    /// Starts the client side of a link to `host`, which is sent as SNI unless it is an IP address.
    /// As in Redis, the peer's certificate chain is verified but its host name is not.
    pub fn connect(&self, host: &str) -> io::Result<Session> {
        let mut ssl = Ssl::new(&self.client_context)?;
        ssl.set_verify(REQUIRE_CERTIFICATE);
        if host.parse::<IpAddr>().is_err() && !host.contains('\0') {
            ssl.set_hostname(host)?;
        }
        ssl.set_connect_state();
        Session::new(ssl)
    }
}

/// Logs why the handshake with `peer` failed. Any host can cause this, so it is rate-limited.
pub fn log_handshake_failure(peer: impl std::fmt::Display, error: &io::Error) {
    const MAX_LINES_PER_SECOND: u32 = 20;
    static CURRENT_SECOND: AtomicI64 = AtomicI64::new(0);
    static LINE_COUNT: AtomicU32 = AtomicU32::new(0);
    let second = clock::unix_ms() / 1000;
    if CURRENT_SECOND.swap(second, Relaxed) != second {
        LINE_COUNT.store(0, Relaxed);
    }
    let is_within_limit = LINE_COUNT.fetch_add(1, Relaxed) < MAX_LINES_PER_SECOND;
    let level = if is_within_limit { log::Level::Info } else { log::Level::Debug };
    log::log!(level, "TLS handshake with {peer} failed: {error}");
}

//! Builds OpenSSL contexts from the `tls-*` settings.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use openssl::dh::Dh;
use openssl::pkey::PKey;
use openssl::ssl::{
    SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslSessionCacheMode,
};

use crate::config::{Config, TlsAuthClients};

type Result<T = ()> = std::result::Result<T, String>;

const PROTOCOLS: [(&str, SslOptions); 4] = [
    ("TLSv1", SslOptions::NO_TLSV1),
    ("TLSv1.1", SslOptions::NO_TLSV1_1),
    ("TLSv1.2", SslOptions::NO_TLSV1_2),
    ("TLSv1.3", SslOptions::NO_TLSV1_3),
];

unsafe extern "C" {
    fn SSL_CTX_set_timeout(context: *mut openssl_sys::SSL_CTX, seconds: c_long) -> c_long;
}

/// A certificate chain and its private key.
struct Identity<'a> {
    certificate_path: &'a str,
    key_path: &'a str,
    key_passphrase: &'a [u8],
}

pub fn build_server_context(config: &Config) -> Result<SslContext> {
    for (setting, path) in [("cert", &config.tls_cert_file), ("key", &config.tls_key_file)] {
        if path.is_empty() {
            return Err(format!("No tls-{setting}-file configured!"));
        }
    }
    let verifies_peers = config.tls_auth_clients != TlsAuthClients::No
        || config.tls_replication
        || config.tls_cluster;
    if verifies_peers && config.tls_ca_cert_file.is_empty() && config.tls_ca_cert_dir.is_empty() {
        return Err("Either tls-ca-cert-file or tls-ca-cert-dir must be specified when \
                    tls-cluster, tls-replication or tls-auth-clients are enabled!"
            .into());
    }
    let identity = Identity {
        certificate_path: &config.tls_cert_file,
        key_path: &config.tls_key_file,
        key_passphrase: &config.tls_key_file_pass,
    };
    let mut builder = create_builder(config, identity)?;
    if config.tls_prefer_server_ciphers {
        builder.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    }
    configure_session_cache(&mut builder, config)?;
    configure_dh_parameters(&mut builder, &config.tls_dh_params_file)?;
    Ok(builder.build())
}

/// Returns `None` unless outgoing connections have a certificate of their own.
pub fn build_client_context(config: &Config) -> Result<Option<SslContext>> {
    if config.tls_client_cert_file.is_empty() || config.tls_client_key_file.is_empty() {
        return Ok(None);
    }
    let identity = Identity {
        certificate_path: &config.tls_client_cert_file,
        key_path: &config.tls_client_key_file,
        key_passphrase: &config.tls_client_key_file_pass,
    };
    Ok(Some(create_builder(config, identity)?.build()))
}

fn add_context<E: Display>(action: &str, subject: &str) -> impl Fn(E) -> String {
    move |error| format!("Failed to {action}: {subject}: {error}")
}

fn create_builder(config: &Config, identity: Identity) -> Result<SslContextBuilder> {
    let Identity { certificate_path, key_path, key_passphrase } = identity;
    // The `openssl` crate panics on a NUL byte in these.
    let c_strings = [
        certificate_path,
        &config.tls_ca_cert_file,
        &config.tls_ca_cert_dir,
        &config.tls_ciphers,
        &config.tls_ciphersuites,
    ];
    if c_strings.iter().any(|text| text.contains('\0')) || key_passphrase.contains(&0) {
        return Err("A tls-* setting contains a NUL byte".into());
    }
    let mut builder =
        SslContextBuilder::new(SslMethod::tls()).map_err(add_context("initialize", "OpenSSL"))?;
    builder.set_options(parse_disabled_protocols(&config.tls_protocols)?);
    builder.set_mode(SslMode::RELEASE_BUFFERS);
    builder
        .set_certificate_chain_file(certificate_path)
        .map_err(add_context("load certificate", certificate_path))?;
    let key_pem = fs::read(key_path).map_err(add_context("load private key", key_path))?;
    PKey::private_key_from_pem_passphrase(&key_pem, key_passphrase)
        .and_then(|key| builder.set_private_key(&key))
        .and_then(|()| builder.check_private_key())
        .map_err(add_context("load private key", key_path))?;
    load_authorities(&mut builder, config)?;
    if !config.tls_ciphers.is_empty() {
        builder
            .set_cipher_list(&config.tls_ciphers)
            .map_err(add_context("configure ciphers", &config.tls_ciphers))?;
    }
    if !config.tls_ciphersuites.is_empty() {
        builder
            .set_ciphersuites(&config.tls_ciphersuites)
            .map_err(add_context("configure ciphersuites", &config.tls_ciphersuites))?;
    }
    Ok(builder)
}

/// Returns the options that disable every protocol version that `names` does not list.
fn parse_disabled_protocols(names: &str) -> Result<SslOptions> {
    let names = if names.trim().is_empty() { "TLSv1.2 TLSv1.3" } else { names };
    let mut disabled: SslOptions = PROTOCOLS.into_iter().map(|(_, option)| option).collect();
    for name in names.split_whitespace() {
        let protocol = PROTOCOLS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let (_, option) = protocol.ok_or(
            "Invalid tls-protocols specified. \
             Use a combination of 'TLSv1', 'TLSv1.1', 'TLSv1.2' and 'TLSv1.3'.",
        )?;
        disabled -= option;
    }
    Ok(disabled)
}

fn load_authorities(builder: &mut SslContextBuilder, config: &Config) -> Result {
    const ACTION: &str = "configure CA certificate(s) file/directory";
    let (file, directory) = (&config.tls_ca_cert_file, &config.tls_ca_cert_dir);
    if !file.is_empty() {
        builder.set_ca_file(file).map_err(add_context(ACTION, file))?;
    }
    if directory.is_empty() {
        return Ok(());
    }
    let entries = fs::read_dir(directory).map_err(add_context(ACTION, directory))?;
    let paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    if paths.iter().any(|path| path.extension().is_some_and(|extension| extension == "0")) {
        return builder
            .load_verify_locations(None, Some(Path::new(directory)))
            .map_err(add_context(ACTION, directory));
    }
    // OpenSSL searches only the links that `openssl rehash` creates. Without any, load each file.
    for path in paths.iter().filter(|path| path.to_str().is_some()) {
        if let Err(error) = builder.set_ca_file(path) {
            log::debug!("Skipping {} in tls-ca-cert-dir: {error}", path.display());
        }
    }
    Ok(())
}

fn configure_session_cache(builder: &mut SslContextBuilder, config: &Config) -> Result {
    if config.tls_session_caching {
        builder.set_session_cache_mode(SslSessionCacheMode::SERVER);
        builder.set_session_cache_size(config.tls_session_cache_size);
        // SAFETY: the pointer is to the live context that `builder` owns.
        unsafe { SSL_CTX_set_timeout(builder.as_ptr(), config.tls_session_cache_timeout.into()) };
    } else {
        builder.set_session_cache_mode(SslSessionCacheMode::OFF);
        builder.set_options(SslOptions::NO_TICKET);
    }
    builder.set_session_id_context(b"rutile").map_err(add_context("configure", "session cache"))
}

fn configure_dh_parameters(builder: &mut SslContextBuilder, path: &str) -> Result {
    const ACTION: &str = "load DH params file";
    if path.is_empty() {
        // SAFETY: the pointer is to the live context that `builder` owns.
        unsafe { openssl_sys::SSL_CTX_set_dh_auto(builder.as_ptr(), 1) };
        return Ok(());
    }
    let pem = fs::read(path).map_err(add_context(ACTION, path))?;
    Dh::params_from_pem(&pem)
        .and_then(|parameters| builder.set_tmp_dh(&parameters))
        .map_err(add_context(ACTION, path))
}

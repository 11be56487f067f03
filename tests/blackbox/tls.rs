//! TLS connections.

pub mod certificates;

use std::fs;
use std::io::{self, BufReader, IoSlice, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use openssl::hash::MessageDigest;
use openssl::ssl::{NameType, Ssl, SslContext, SslMethod, SslStream, SslVerifyMode};
use openssl::symm::Cipher;
use rutile::transport::tls::{Session, Tls};
use tempfile::NamedTempFile;

use crate::support::*;
use certificates::{Identity, Options, PAST};

struct Secure(BufReader<SslStream<TcpStream>>);

impl Secure {
    fn connect(port: &Port, authority: &Identity, own: Option<&Identity>) -> Secure {
        let mut context = SslContext::builder(SslMethod::tls()).unwrap();
        context.cert_store_mut().add_cert(authority.certificate.clone()).unwrap();
        context.set_verify(SslVerifyMode::PEER);
        if let Some(own) = own {
            context.set_certificate(&own.certificate).unwrap();
            context.set_private_key(&own.key).unwrap();
        }
        let mut session = Ssl::new(&context.build()).unwrap();
        session.set_connect_state();
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Secure(BufReader::new(SslStream::new(session, socket).unwrap()))
    }

    fn call(&mut self, command: impl Command) -> io::Result<Value> {
        self.0.get_mut().write_all(&encode(command))?;
        Value::read(&mut self.0)
    }

    fn is_served(&mut self) -> bool {
        self.call("PING").is_ok_and(|reply| reply.matches("+PONG"))
    }
}

pub fn launch(port: &Port, authority: &Identity) -> ServerBuilder {
    let own = authority.issue("server");
    Server::rutile()
        .file("ca.crt", &authority.certificate_pem)
        .file("own.crt", &own.certificate_pem)
        .file("own.key", &own.key_pem)
        .config("tls-ca-cert-file ca.crt\ntls-cert-file own.crt\ntls-key-file own.key")
        .args(&["--tls-port", &port.number.to_string()])
}

#[test]
fn large_values_cross_both_drivers_in_both_versions() {
    for (driver, version) in [("auto", "TLSv1.3"), ("auto", "TLSv1.2"), ("epoll", "TLSv1.3")] {
        let (port, authority) = (Port::reserve(), Identity::authority("ca"));
        let _server =
            launch(&port, &authority).driver(driver).args(&["--tls-protocols", version]).start();
        let mut client = Secure::connect(&port, &authority, Some(&authority.issue("app")));
        let value: Vec<u8> = (0..5_000_000u32).map(|at| (at % 251) as u8).collect();
        assert!(client.call([&b"SET"[..], b"k", &value]).unwrap().matches("+OK"));
        let parts = [Value::Bulk(value.clone()), Value::NullBulk, Value::Bulk(value)];
        assert!(client.call("MGET k none k").unwrap() == Value::Array(parts.into()));
        assert!(client.call("QUIT").unwrap().matches("+OK"));
        assert_eq!(io::Read::read(&mut client.0, &mut [0]).unwrap(), 0, "a clean end of session");
    }
}

#[test]
fn only_certificates_of_the_authority_are_let_in() {
    let (port, authority) = (Port::reserve(), Identity::authority("ca"));
    let server = launch(&port, &authority).start();
    let is_served = |own: Option<&Identity>| Secure::connect(&port, &authority, own).is_served();
    let impostor = Identity::authority("ca");
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        server.client().ok(["CONFIG", "SET", "tls-protocols", protocol]);
        for is_version_1 in [true, false] {
            let options = Options { is_version_1, ..Options::default() };
            let issue = |issuer, options| Identity::new("app", Some(issuer), options);
            assert!(is_served(Some(&issue(&authority, options))));
            assert!(!is_served(Some(&issue(&authority, Options { not_after: PAST, ..options }))));
            assert!(!is_served(Some(&issue(&impostor, options))));
        }
    }
    assert!(is_served(Some(&authority)) && !is_served(Some(&impostor)) && !is_served(None));
    assert!(Client::connect(port.number).unwrap().try_call("PING").is_err());

    server.client().ok("CONFIG SET tls-auth-clients optional");
    assert!(is_served(None) && !is_served(Some(&impostor.issue("app"))));
}

#[test]
fn a_certificate_can_name_the_user() {
    let (port, authority) = (Port::reserve(), Identity::authority("ca"));
    let server = launch(&port, &authority).args(&["--tls-auth-clients-user", "CN"]).start();
    let mut admin = server.client();
    admin.ok("ACL SETUSER app on +acl|whoami");
    admin.ok("ACL SETUSER retired off +acl|whoami");
    admin.ok("CONFIG SET requirepass x");
    for (name, expected) in [("app", "app"), ("retired", "-NOAUTH..."), ("other", "-NOAUTH...")] {
        let mut client = Secure::connect(&port, &authority, Some(&authority.issue(name)));
        assert!(client.call("ACL WHOAMI").unwrap().matches(expected), "{name}");
    }
    assert!(admin.ok("ACL LOG 1").to_string().contains("reason, tls-cert"));
}

#[test]
fn certificates_reload_whole_or_not_at_all() {
    let (port, old) = (Port::reserve(), Identity::authority("old"));
    let server = launch(&port, &old).args(&["--tls-auth-clients", "no"]).start();
    let mut early = Secure::connect(&port, &old, None);
    assert!(early.is_served());

    let new = Identity::authority("new");
    let own = new.issue("server");
    fs::write(server.dir().join("own.crt"), own.certificate_pem).unwrap();
    server.client().check("CONFIG SET tls-cert-file own.crt", "-ERR CONFIG SET failed...");
    assert!(Secure::connect(&port, &old, None).is_served());

    fs::write(server.dir().join("own.key"), own.key_pem).unwrap();
    server.client().ok("CONFIG SET tls-cert-file own.crt");
    assert!(early.is_served() && Secure::connect(&port, &new, None).is_served());
    assert!(!Secure::connect(&port, &old, None).is_served());
}

/// Whether a message gets from one side to the other.
fn carries(mut sides: [Session; 2]) -> bool {
    let mut received = Vec::new();
    sides[0].encrypt(&[IoSlice::new(b"hello")]);
    for _ in 0..6 {
        let mut wire = Vec::new();
        while sides[0].load_output() {
            let ciphertext = sides[0].unsent().to_vec();
            sides[0].mark_sent(ciphertext.len());
            wire.extend(ciphertext);
        }
        if sides[1].decrypt(&wire, |text| received.extend_from_slice(text)).is_err() {
            return false;
        }
        sides.reverse();
    }
    received == b"hello"
}

#[test]
fn links_between_servers_check_both_certificates() {
    let node = |trusted: &Identity, issuer: &Identity| {
        let (own, file) = (issuer.issue("node"), [(); 2].map(|()| NamedTempFile::new().unwrap()));
        fs::write(&file[0], own.certificate_pem + &own.key_pem).unwrap();
        fs::write(&file[1], &trusted.certificate_pem).unwrap();
        let [own, ca] = file.each_ref().map(|file| file.path().display());
        let flags = format!(
            "--tls-cluster yes --tls-auth-clients no \
             --tls-cert-file {own} --tls-key-file {own} --tls-ca-cert-file {ca}"
        );
        Tls::load(&rutile::config::from_args(flags.split(' ')).unwrap()).unwrap().unwrap()
    };
    let (authority, impostor) = (Identity::authority("ca"), Identity::authority("ca"));
    let (member, stranger) = (node(&authority, &authority), node(&authority, &impostor));
    let link = |from: &Tls, to: &Tls| {
        carries([from.connect("127.0.0.9").unwrap(), to.accept_peer().unwrap()])
    };
    assert!(link(&member, &member) && !link(&member, &stranger) && !link(&stranger, &member));
}

#[test]
fn a_replica_syncs_and_follows_over_tls() {
    let (ports, authority) = ([Port::reserve(), Port::reserve()], Identity::authority("ca"));
    let settings = [
        "--tls-replication",
        "yes",
        "--enable-debug-command",
        "yes",
        "--repl-diskless-sync-delay",
        "0",
    ];
    let [master, replica] =
        ports.each_ref().map(|port| launch(port, &authority).args(&settings).start());
    let mut writer = master.client();
    writer.ok("DEBUG POPULATE 20000");
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", ports[0].number));
    writer.check("WAIT 1 0", ":1");
    writer.ok(["SET", "k", &"x".repeat(1 << 20)]);
    writer.check("WAIT 1 0", ":1");
    assert_eq!(replica.client().ok("DEBUG DIGEST"), writer.ok("DEBUG DIGEST"));
    assert!(writer.info("slave0").contains(&format!("port={},", ports[1].number)));
}

#[test]
fn the_chain_is_completed_from_the_ca_file() {
    let (port, root) = (Port::reserve(), Identity::authority("root"));
    let intermediate = Identity::new(
        "intermediate",
        Some(&root),
        Options { is_authority: true, ..Options::default() },
    );
    let authorities = intermediate.certificate_pem.clone() + &root.certificate_pem;
    let _server = launch(&port, &intermediate).file("ca.crt", authorities).start();
    assert!(Secure::connect(&port, &root, Some(&intermediate.issue("app"))).is_served());
}

#[test]
fn client_certificates_are_accepted_and_refused_as_redis_does() {
    let (port, authority) = (Port::reserve(), Identity::authority("ca"));
    let as_authority = Options { is_authority: true, ..Options::default() };
    let expired = Identity::new("expired", None, Options { not_after: PAST, ..as_authority });
    let authorities = authority.certificate_pem.clone() + &expired.certificate_pem;
    let server = launch(&port, &authority).file("ca.crt", authorities).start();
    let is_served = |own: Identity| Secure::connect(&port, &authority, Some(&own)).is_served();
    let with_sha512 = Options { digest: MessageDigest::sha512(), ..Options::default() };
    assert!(is_served(Identity::new("app", Some(&authority), with_sha512)));
    assert!(is_served(Identity::new("app", Some(&authority), as_authority)));
    assert!(!is_served(expired.issue("app")));
    wait_until("the reason is logged", || server.log().contains("certificate has expired"));
}

#[test]
fn an_encrypted_key_needs_its_passphrase() {
    let (port, authority) = (Port::reserve(), Identity::authority("ca"));
    let own = authority.issue("server");
    let key_pem = own.key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"secret");
    let mut server = launch(&port, &authority)
        .file("own.crt", &own.certificate_pem)
        .file("own.key", key_pem.unwrap())
        .spawn();
    assert!(!server.wait_exit().success());
    assert!(server.log().contains("Failed to load private key: own.key"));
    server.respawn(&["--tls-key-file-pass", "secret"]);
    server.wait_ready();
    assert!(Secure::connect(&port, &authority, Some(&own)).is_served());
}

#[test]
fn a_ca_directory_is_trusted_with_or_without_hash_links() {
    let (port, authority) = (Port::reserve(), Identity::authority("ca"));
    let [linked, unlinked] = ["linked", "unlinked"].map(Identity::authority);
    let server = launch(&port, &authority)
        .file("cas/unlinked.pem", &unlinked.certificate_pem)
        .args(&["--tls-ca-cert-dir", "cas"])
        .start();
    let is_served = |issuer: &Identity| {
        Secure::connect(&port, &authority, Some(&issuer.issue("app"))).is_served()
    };
    assert!(is_served(&unlinked));
    let link_name = format!("cas/{:08x}.0", linked.certificate.subject_name_hash());
    fs::write(server.dir().join(link_name), &linked.certificate_pem).unwrap();
    server.client().ok("CONFIG SET tls-ca-cert-dir cas");
    assert!(is_served(&linked) && !is_served(&unlinked));
}

#[test]
fn a_replica_sends_its_masters_host_name_as_sni() {
    let authority = Identity::authority("ca");
    let port = Port::reserve();
    let replica = launch(&port, &authority).args(&["--tls-replication", "yes"]).start();
    let mut context = SslContext::builder(SslMethod::tls()).unwrap();
    context.set_certificate(&authority.certificate).unwrap();
    context.set_private_key(&authority.key).unwrap();
    let context = context.build();
    for (host, expected_name) in [("localhost", Some("localhost")), ("127.0.0.1", None)] {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        replica.client().ok(format!("REPLICAOF {host} {}", listener.local_addr().unwrap().port()));
        let stream = Ssl::new(&context).unwrap().accept(listener.accept().unwrap().0).unwrap();
        assert_eq!(stream.ssl().servername(NameType::HOST_NAME), expected_name);
    }
}

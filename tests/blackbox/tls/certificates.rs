//! Certificates that are generated for each test, so that no key is kept in the repository.

use openssl::asn1::{Asn1Integer, Asn1Time};
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::BasicConstraints;
use openssl::x509::{X509, X509Name};

pub const PAST: &str = "20020101000000Z";

#[derive(Clone, Copy)]
pub struct Options {
    pub is_version_1: bool,
    pub is_authority: bool,
    pub not_after: &'static str,
    pub digest: MessageDigest,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            is_version_1: false,
            is_authority: false,
            not_after: "20990101000000Z",
            digest: MessageDigest::sha256(),
        }
    }
}

pub struct Identity {
    pub key: PKey<Private>,
    pub certificate: X509,
    pub key_pem: String,
    pub certificate_pem: String,
}

impl Identity {
    /// A self-signed authority.
    pub fn authority(name: &str) -> Identity {
        Identity::new(name, None, Options { is_authority: true, ..Options::default() })
    }

    pub fn issue(&self, name: &str) -> Identity {
        Identity::new(name, Some(self), Options::default())
    }

    pub fn new(common_name: &str, issuer: Option<&Identity>, options: Options) -> Identity {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let mut name = X509Name::builder().unwrap();
        name.append_entry_by_nid(Nid::COMMONNAME, common_name).unwrap();
        let name = name.build();
        let serial_number = BigNum::from_u32(fastrand::u32(1..)).unwrap();

        let mut builder = X509::builder().unwrap();
        builder.set_serial_number(&Asn1Integer::from_bn(&serial_number).unwrap()).unwrap();
        builder.set_subject_name(&name).unwrap();
        builder.set_issuer_name(issuer.map_or(&name, |it| it.certificate.subject_name())).unwrap();
        builder.set_not_before(&Asn1Time::from_str("20010101000000Z").unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::from_str(options.not_after).unwrap()).unwrap();
        builder.set_pubkey(&key).unwrap();
        if !options.is_version_1 {
            let mut constraints = BasicConstraints::new();
            if options.is_authority {
                constraints.critical().ca();
            }
            builder.set_version(2).unwrap();
            builder.append_extension(constraints.build().unwrap()).unwrap();
        }
        builder.sign(issuer.map_or(&key, |issuer| &issuer.key), options.digest).unwrap();
        let certificate = builder.build();
        let key_pem = String::from_utf8(key.private_key_to_pem_pkcs8().unwrap()).unwrap();
        let certificate_pem = String::from_utf8(certificate.to_pem().unwrap()).unwrap();
        Identity { key, certificate, key_pem, certificate_pem }
    }
}

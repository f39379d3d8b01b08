//! TLS and mutual TLS towards the receiver.

use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::{PROTOCOLS, Protocol, Receiver, report};
use crate::support::{Agent, Setup, eventually, outcome, write_file};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> (Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    fn receiver(&self, protocol: Protocol, name: &str, wants_client: bool) -> Receiver {
        #[expect(deprecated, reason = "ring is the one provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let clients = match wants_client {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (certificate, key) = self.issue(name);
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(
                vec![certificate.into()],
                key.serialize_der().try_into().unwrap(),
            )
            .unwrap();
        config.alpn_protocols = vec![
            if protocol == Protocol::Grpc {
                "h2"
            } else {
                "http/1.1"
            }
            .into(),
        ];
        Receiver::start_with(protocol, Some(Arc::new(config).into()))
    }
}

/// Points `variable` at a file of that name with this content.
fn with_file(setup: Setup, variable: &str, content: impl AsRef<[u8]>) -> Setup {
    let path = setup.path(variable);
    write_file(&path, content);
    setup.env(variable, path)
}

fn with_identity(setup: Setup, (certificate, key): (Certificate, KeyPair)) -> Setup {
    let setup = with_file(
        setup,
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
        certificate.pem(),
    );
    with_file(setup, "OTEL_EXPORTER_OTLP_CLIENT_KEY", key.serialize_pem())
}

fn report_and_await_failure(agent: &Agent) -> String {
    agent.push("/v1/reports", report("a").to_string());
    eventually("a warning", || {
        Some(agent.log()).filter(|log| log.contains("cannot send OTLP logs"))
    })
}

#[test]
fn the_receiver_is_trusted_by_a_file_or_by_the_systems_roots() {
    let authority = Authority::new();
    let windows = format!("\u{feff}{}", authority.0.pem().replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for protocol in PROTOCOLS {
        for (variable, content) in [
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", utf16.clone()),
            ("SSL_CERT_FILE", authority.0.pem().into()),
        ] {
            let receiver = authority.receiver(protocol, "127.0.0.1", false);
            let agent = with_file(receiver.setup(), variable, content).start();
            agent.push("/v1/reports", report("a").to_string());
            receiver.await_logs(1);
            receiver.await_request("metrics", |request| !request.metrics.is_empty());
        }
    }
}

#[test]
fn a_receiver_with_the_wrong_name_or_issuer_gets_nothing() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    for receiver in [
        ours.receiver(Protocol::Http, "other.invalid", false),
        theirs.receiver(Protocol::Grpc, "127.0.0.1", false),
    ] {
        let agent = with_file(
            receiver.setup_for_logs(),
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            ours.0.pem(),
        )
        .start();
        let log = report_and_await_failure(&agent);
        assert!(log.contains("invalid peer certificate"), "{log}");
        agent.expect("vramscope_events_queued", 1.0);
        assert!(receiver.requests().is_empty());
    }
}

#[test]
fn mutual_tls_works_once_the_client_certificate_is_renewed() {
    let authority = Authority::new();
    for protocol in PROTOCOLS {
        let receiver = authority.receiver(protocol, "127.0.0.1", true);
        let setup = with_file(
            receiver.setup_for_logs(),
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            authority.0.pem(),
        );
        let agent = with_identity(setup, Authority::new().issue("agent")).start();
        report_and_await_failure(&agent);
        assert!(receiver.requests().is_empty());
        with_identity(agent.setup.clone(), authority.issue("agent"));
        receiver.await_logs(1);
    }
}

#[test]
fn a_bad_certificate_stops_the_start_with_one_line() {
    let (authority, receiver) = (Authority::new(), Receiver::start(Protocol::Http));
    let trusting = || {
        let setup = Setup::new().env(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            receiver.url().replace("http", "https"),
        );
        with_file(setup, "OTEL_EXPORTER_OTLP_CERTIFICATE", authority.0.pem())
    };
    let identified = || with_identity(trusting(), authority.issue("agent"));
    let unrelated_key = KeyPair::generate().unwrap().serialize_pem();
    let key = "OTEL_EXPORTER_OTLP_CLIENT_KEY";
    for (setup, cause) in [
        (
            with_file(trusting(), "OTEL_EXPORTER_OTLP_CERTIFICATE", "text"),
            "holds no PEM certificate",
        ),
        (
            trusting().env(
                "OTEL_EXPORTER_OTLP_LOGS_CERTIFICATE",
                identified().path("missing"),
            ),
            "LOGS_CERTIFICATE: cannot read",
        ),
        (
            with_file(identified(), key, &unrelated_key),
            "CLIENT_KEY: cannot be used with",
        ),
        (identified().env(key, &unrelated_key), "must name a file"),
    ] {
        let (code, _, stderr) = outcome(&mut setup.command("serve"));
        assert_eq!((code, stderr.lines().count()), (Some(2), 1), "{stderr}");
        assert!(
            stderr.contains(cause) && !stderr.contains("BEGIN"),
            "{stderr}"
        );
    }
}

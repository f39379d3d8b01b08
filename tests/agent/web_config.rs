//! TLS, client certificates and basic auth on the web port.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::http::{self, Response};
use crate::support::{Agent, Setup, eventually, outcome, write_file};

type Identity = CertifiedKey<KeyPair>;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";

fn configured(yaml: &str) -> Setup {
    let setup = Setup::new();
    write_file(setup.path("web.yml"), yaml);
    setup
        .clone()
        .arg("--web.config.file")
        .arg(setup.path("web.yml"))
}

fn new_identity(setup: &Setup, name: &str) -> Identity {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    write_file(setup.path(&format!("{name}.crt")), identity.cert.pem());
    write_file(
        setup.path(&format!("{name}.key")),
        identity.signing_key.serialize_pem(),
    );
    identity
}

fn https(agent: &Agent, server: &Identity, client: Option<&Identity>) -> io::Result<Response> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "the agent's provider is the only one built in")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match client {
        Some(client) => {
            let key = PrivateKeyDer::Pkcs8(client.signing_key.serialize_der().into());
            config
                .with_client_auth_cert(vec![client.cert.der().clone()], key)
                .unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    http::send(
        StreamOwned::new(tls, http::tcp(agent.web)),
        "GET /metrics",
        &[],
        b"",
    )
}

fn status_as(agent: &Agent, credentials: &str) -> u16 {
    let header = format!(
        "Authorization: Basic {}",
        BASE64_STANDARD.encode(credentials)
    );
    http::send(http::tcp(agent.web), "GET /metrics", &[&header], b"")
        .unwrap()
        .status
}

fn users(password: &str) -> String {
    let hash = bcrypt::hash_with_result(password, 4)
        .unwrap()
        .format_for_version(bcrypt::Version::TwoY);
    format!("\u{feff}basic_auth_users:\r\n\r\n  prometheus: {hash}\r\n")
}

#[test]
fn certificates_rotate_without_a_restart() {
    let setup = configured(&format!(
        "{TLS}http_server_config:\n  headers:\n    X-Frame-Options: deny\n"
    ));
    let first = new_identity(&setup, "server");
    let agent = setup.start();
    let response = https(&agent, &first, None).unwrap();
    assert_eq!(
        (response.status, response.header("x-frame-options")),
        (200, Some("deny"))
    );
    assert_eq!(
        [
            agent.get("/metrics").status,
            agent.get("/").status,
            agent.get("/healthz").status
        ],
        [400, 400, 200]
    );

    write_file(setup.path("server.key"), "half written");
    eventually("a warning", || {
        assert_eq!(https(&agent, &first, None).unwrap().status, 200);
        agent.log().contains("keeping the previous").then_some(())
    });
    let second = new_identity(&setup, "server");
    eventually("the new certificate", || https(&agent, &second, None).ok());
    assert!(https(&agent, &first, None).is_err());
}

#[test]
fn only_clients_signed_by_the_ca_are_accepted_and_probes_need_no_certificate() {
    let setup = configured(&format!(
        "{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: client.crt\n"
    ));
    let [server, client, stranger] =
        ["server", "client", "stranger"].map(|name| new_identity(&setup, name));
    let agent = setup.start();
    assert_eq!(https(&agent, &server, Some(&client)).unwrap().status, 200);
    assert!(
        https(&agent, &server, Some(&stranger)).is_err() && https(&agent, &server, None).is_err()
    );
    assert_eq!(agent.get("/readyz").status, 200);
}

#[test]
fn passwords_rotate_without_a_restart() {
    let setup = configured(&users("first:secret"));
    let agent = setup.start();
    assert_eq!(
        [
            agent.get("/metrics").status,
            agent.get("/").status,
            agent.get("/healthz").status
        ],
        [401, 401, 200]
    );
    let tries = [
        "prometheus:first:secret",
        "prometheus:first:secret",
        "prometheus:wrong",
        "other:first:secret",
    ];
    assert_eq!(
        tries.map(|credentials| status_as(&agent, credentials)),
        [200, 200, 401, 401]
    );

    write_file(setup.path("web.yml"), users("second"));
    eventually("the new password", || {
        (status_as(&agent, "prometheus:second") == 200).then_some(())
    });
    assert_eq!(status_as(&agent, "prometheus:first:secret"), 401);
}

#[test]
fn a_file_that_is_empty_while_it_is_rewritten_does_not_open_the_port() {
    let setup = configured(&users("secret"));
    let agent = setup.start();
    write_file(setup.path("web.yml"), "");
    eventually("a warning", || {
        assert_eq!(agent.get("/metrics").status, 401);
        agent.log().contains("needs a restart").then_some(())
    });
}

#[test]
fn an_unsupported_or_invalid_setting_is_an_error_that_shows_no_secret() {
    for (yaml, cause) in [
        (
            "rate_limit:\n  burst: 1\n".to_owned(),
            "unsupported key `rate_limit`",
        ),
        (
            format!("{TLS}  cipher_suites: []\n"),
            "unsupported key `cipher_suites`",
        ),
        (format!("{TLS}  min_version: TLS10\n"), "TLS10"),
        (
            format!("{TLS}  min_version: TLS13\n  max_version: TLS12\n"),
            "above max_version",
        ),
        (
            format!("{TLS}  client_ca_file: server.crt\n"),
            "client_auth_type",
        ),
        (
            TLS.replace("server.key", "absent.key"),
            "cannot read absent.key",
        ),
        (
            TLS.replace("server.key", "-----BEGIN hunter2"),
            "must name a file",
        ),
        ("http_server_config:\n  http2: true\n".into(), "http2"),
        (
            "basic_auth_users:\n  prometheus: hunter2\n".into(),
            "not a bcrypt hash",
        ),
        (
            "basic_auth_users:\n  prometheus:hunter2\n".into(),
            "expected a map",
        ),
        ("basic_auth_users: {".into(), "line"),
    ] {
        let setup = configured(&yaml);
        new_identity(&setup, "server");
        let (code, _, error) = outcome(&mut setup.command("doctor"));
        assert!(
            code == Some(2) && error.contains(cause) && !error.contains("hunter2"),
            "{yaml}: {error}"
        );
    }
}

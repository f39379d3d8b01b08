use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::net::{AddressFamily, SocketType};

use super::pressure_of;
use crate::support::http::{self, Response};
use crate::support::{Agent, Setup, outcome, write_file};

fn with_tcp() -> Setup {
    Setup::new().arg("--ingest.listen-address=127.0.0.1:0")
}

/// Posts two devices from `127.0.0.{host}`.
fn post_from(host: u8, agent: &Agent, query: &str, headers: &[&str]) -> Response {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
    rustix::net::connect(&socket, &agent.logged_address("over TCP on ").unwrap()).unwrap();
    let request = format!("POST /v1/pressure?{query}");
    http::send(
        TcpStream::from(socket),
        &request,
        headers,
        pressure_of(0..2).as_bytes(),
    )
    .unwrap()
}

#[test]
fn owners_with_the_same_source_keep_their_own_series() {
    let agent = with_tcp().start();
    agent.push("/v1/pressure", pressure_of(0..2));
    assert_eq!(post_from(1, &agent, "", &[]).status, 202);
    assert_eq!(
        post_from(2, &agent, "k8s_pod_name=trainer", &[]).status,
        202
    );
    let scrape = agent.scrape();
    assert_eq!(
        scrape
            .all(r#"vramscope_pressure_gc{device="0",source="app"}"#)
            .len(),
        3
    );
    assert!(scrape.has(
        r#"vramscope_pressure_gc{client_address="127.0.0.2",k8s_pod_name="trainer",user_id=""}"#
    ));
}

#[test]
fn inventing_workloads_gains_a_client_no_room() {
    let agent = with_tcp().arg("--ingest.max-devices-per-owner=2").start();
    assert_eq!(post_from(1, &agent, "k8s_pod_name=a", &[]).status, 202);
    assert_eq!(post_from(1, &agent, "k8s_pod_name=b", &[]).status, 429);
    assert_eq!(post_from(2, &agent, "k8s_pod_name=b", &[]).status, 202);
}

#[test]
fn the_token_guards_tcp_alone_and_stays_out_of_the_log() {
    let setup = with_tcp().arg("--log.level=debug");
    write_file(setup.path("token"), "\u{feff}s3cret\r\n");
    let agent = setup
        .clone()
        .env("VRAMSCOPE_INGEST_TOKEN_FILE", setup.path("token"))
        .start();
    for wrong in [
        &[][..],
        &["Authorization: Bearer s3cre"],
        &["Authorization: Basic s3cret"],
    ] {
        let refused = post_from(1, &agent, "", wrong);
        assert_eq!(
            (refused.status, refused.header("www-authenticate")),
            (401, Some("Bearer"))
        );
    }
    assert_eq!(
        post_from(1, &agent, "", &["authorization: bearer s3cret"]).status,
        202
    );
    agent.push("/v1/pressure", pressure_of(0..1));
    assert!(!agent.log().contains("s3cre"));
}

#[test]
fn the_longest_token_and_query_fit_a_head_and_much_more_does_not() {
    let (setup, token) = (with_tcp(), "t".repeat(4096));
    write_file(setup.path("token"), &token);
    let agent = (setup.clone())
        .env("VRAMSCOPE_INGEST_TOKEN_FILE", setup.path("token"))
        .start();
    let query = [
        ("source", 128),
        ("gpu", 96),
        ("k8s_namespace_name", 253),
        ("k8s_pod_name", 253),
        ("k8s_container_name", 253),
        ("container_id", 253),
        ("slurm_job_id", 253),
    ]
    .map(|(name, length)| format!("{name}={}", "%2F".repeat(length)));
    let post = |padding: usize| {
        http::send(
            http::tcp(agent.logged_address("over TCP on ").unwrap()),
            &format!("POST /v1/pressure?{}", query.join("&")),
            &[
                &format!("Authorization: Bearer {token}"),
                &format!("User-Agent: {}", "a".repeat(padding)),
            ],
            pressure_of(0..1).as_bytes(),
        )
    };
    assert_eq!(post(1000).unwrap().status, 202);
    // The refusal can be lost in the reset that unread bytes cause.
    assert!(!post(16_000).is_ok_and(|response| response.status != 431));
}

#[test]
fn tcp_beyond_loopback_needs_a_token() {
    // `doctor` checks the flags as `serve` does, and binds nothing.
    let setup = Setup::new().arg("--ingest.listen-address=:0");
    let (code, _, error) = outcome(&mut setup.command("doctor"));
    assert!(
        code == Some(2) && error.contains("needs --ingest.token-file"),
        "{error}"
    );
    write_file(setup.path("token"), "\n");
    let (code, _, error) = outcome(
        setup
            .command("doctor")
            .env("VRAMSCOPE_INGEST_TOKEN_FILE", setup.path("token")),
    );
    assert!(
        code == Some(2) && error.contains("a token is one word"),
        "{error}"
    );
}

#[test]
fn everyone_may_push_and_nobody_else_may_write_the_folder() {
    let agent = Setup::new().start();
    let mode = |name| {
        fs::metadata(agent.setup.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!((mode("run"), mode("run/agent.sock")), (0o755, 0o666));

    let exposed = Setup::new();
    fs::create_dir(exposed.path("run")).unwrap();
    fs::set_permissions(exposed.path("run"), Permissions::from_mode(0o777)).unwrap();
    let (code, _, error) = outcome(&mut exposed.command("serve"));
    assert!(
        code == Some(1) && error.contains("could replace it") && error.contains("chmod go-w"),
        "{error}"
    );
}

#[test]
fn a_live_socket_is_left_alone_and_a_stale_one_replaced() {
    let setup = Setup::new();
    let first = setup.start();
    let (code, _, error) = outcome(&mut setup.command("serve"));
    assert!(
        code == Some(1) && error.contains("another agent"),
        "{error}"
    );
    first.push("/v1/pressure", pressure_of(0..1));

    drop(first);
    assert!(
        setup.path("run/agent.sock").exists(),
        "a killed agent leaves its socket"
    );
    setup.start().push("/v1/pressure", pressure_of(0..1));
}

#[test]
fn a_file_at_the_sockets_path_is_not_deleted() {
    let setup = Setup::new();
    write_file(setup.path("run/agent.sock"), "notes");
    let (code, _, error) = outcome(&mut setup.command("serve"));
    assert!(code == Some(1) && error.contains("not a socket"), "{error}");
    assert_eq!(
        fs::read_to_string(setup.path("run/agent.sock")).unwrap(),
        "notes"
    );
}

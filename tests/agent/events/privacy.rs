//! Who sees what. Each caller is a process of its own, so the kernel says who it is.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::*;
use crate::support::{copy_env, fixture_text};
use crate::workloads::node::{Pod, TRAIN, process};

const EVAL: Pod = Pod {
    name: "eval",
    number: 2,
};
const POST: &str = "
import socket, sys
path, route, body = sys.argv[1:]
agent = socket.socket(socket.AF_UNIX)
agent.connect(path)
agent.sendall(f'POST {route} HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}'.encode())
print(agent.makefile().read())
";

#[derive(Debug, Clone)]
struct Caller {
    uid: u32,
    cgroup: String,
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

impl Caller {
    fn new(uid: u32, cgroup: impl Into<String>) -> Self {
        let cgroup = cgroup.into();
        Self { uid, cgroup }
    }

    /// The program starts once the agent's procfs shows its cgroup.
    fn run(&self, setup: &Setup, words: &[&str]) -> (Option<i32>, String, String) {
        let mut command = Command::new("sh");
        copy_env(&setup.command("events"), &mut command);
        command
            .args(["-c", "read go; exec \"$@\"", "sh"])
            .args(words);
        command.uid(self.uid).current_dir("/");
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        process(setup, child.id(), "caller", &self.cgroup);
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (
            output.status.code(),
            text(output.stdout),
            text(output.stderr),
        )
    }

    fn send_secrets(&self, agent: &Agent, secret: &str) {
        let socket = agent.socket();
        for (route, body) in records_with(secret) {
            let words = [
                "python3",
                "-c",
                POST,
                socket.to_str().unwrap(),
                route,
                &body,
            ];
            let (_, reply, error) = self.run(&agent.setup, &words);
            assert!(reply.contains(" 202 "), "{reply}{error}");
        }
    }

    fn list(&self, setup: &Setup) -> (Option<i32>, String, String) {
        let binary = setup.path("vramscope");
        self.run(setup, &[binary.to_str().unwrap(), "events", "--json"])
    }
}

/// A failed allocation, a failed job and a report, with `secret` in every free text.
fn records_with(secret: &str) -> [(&'static str, String); 3] {
    let oom = json!({
        "request_bytes": 2u64 << 30, "device_total_bytes": 8, "device_free_bytes": 0,
        "message": secret, "stack": secret, "framework": secret,
    });
    let mut job = job("python", 1);
    job["finding"] = json!({
        "verdict": secret, "summary": secret, "advice": secret, "holders": [secret],
        "certain": true,
    });
    let mut report: Value =
        serde_json::from_str(&fixture_text("records/debug_report.full.json")).unwrap();
    report["session_id"] = json!(secret);
    [
        ("/v1/ooms", oom),
        ("/v1/jobs", job),
        ("/v1/reports", report),
    ]
    .map(|(route, body)| (route, body.to_string()))
}

/// Every user can reach the socket, and run a copy of the binary.
fn open_setup() -> Setup {
    let setup = with_kernel_log().arg("--ingest.listen-address=127.0.0.1:0");
    fs::create_dir(setup.path("run")).unwrap();
    // Copied by another process: one that this process forks would hold the file open for writing.
    let mut copy = Command::new("cp");
    copy.arg(env!("CARGO_BIN_EXE_vramscope"))
        .arg(setup.path("vramscope"));
    assert!(copy.status().unwrap().success());
    for path in ["", "run", "vramscope"] {
        fs::set_permissions(setup.path(path), Permissions::from_mode(0o755)).unwrap();
    }
    TRAIN.write_logs(&setup);
    EVAL.write_logs(&setup);
    setup
}

/// Users that must not see each other's texts. Only root can start those with other uids.
fn strangers() -> Vec<Caller> {
    let container = format!("/system.slice/docker-{}.scope", "d".repeat(64));
    let places = [TRAIN.container_cgroup(), EVAL.container_cgroup(), container];
    let mut callers = Vec::from(places.map(|cgroup| Caller::new(own_uid(), cgroup)));
    if own_uid() == 0 {
        callers.extend([
            Caller::new(61_001, "/user.slice"),
            Caller::new(61_002, "/user.slice"),
            Caller::new(61_001, TRAIN.container_cgroup()),
            Caller::new(61_001, EVAL.container_cgroup()),
        ]);
    }
    callers
}

#[test]
fn texts_are_shown_to_their_own_user_and_to_the_nodes_root_after_a_restart_too() {
    let setup = open_setup();
    let mut agent = setup.start();
    let callers = strangers();
    let secrets = Vec::from_iter((0..callers.len()).map(|index| format!("secret-{index}")));
    for (caller, secret) in callers.iter().zip(&secrets) {
        caller.send_secrets(&agent, secret);
    }
    // Stating a pod over TCP does not give that pod the events.
    let address = agent.logged_address("over TCP on ").unwrap();
    for (route, body) in records_with("secret-tcp") {
        let request = format!("POST {route}?k8s_namespace_name=ml&k8s_pod_name=train");
        let response = http::send(http::tcp(address), &request, &[], body.as_bytes());
        assert_eq!(response.unwrap().status, 202);
    }
    cause_xid(&agent, "31, pid=7, name=python, secret-kernel");

    for _ in 0..2 {
        for (caller, own) in callers.iter().zip(&secrets) {
            let (_, lines, error) = caller.list(&setup);
            assert!(
                !lines.replace(own, "").contains("secret"),
                "{caller:?}: {lines}"
            );
            let events = parse_lines(&lines);
            assert_eq!(values(&events, "exception.message"), [own], "{error}");
            assert_eq!(
                values(&events, "vramscope.verdict").len(),
                callers.len() + 2
            );
            assert_eq!(named(&events, "vramscope.debug.report").len(), 1);
            assert_eq!(
                named(&events, "vramscope.job.exit").len(),
                callers.len() + 1
            );
            assert_eq!(named(&events, "vramscope.gpu.xid").len(), 1);
        }
        let events = listed(&setup);
        assert_eq!(
            values(&events, "exception.message").len(),
            callers.len() + 1
        );
        assert_eq!(values(&events, "vramscope.xid.message"), ["secret-kernel"]);
        for path in ["/", "/metrics"] {
            assert!(!agent.get(path).text().contains("secret"), "{path}");
        }
        agent.terminate();
        write_file(setup.path("kmsg"), "");
        agent = setup.start();
    }
}

#[test]
fn others_get_a_summary_of_public_facts() {
    let agent = open_setup().start();
    Caller::new(own_uid(), TRAIN.container_cgroup()).send_secrets(&agent, "secret");
    let (_, lines, _) = Caller::new(own_uid(), EVAL.container_cgroup()).list(&agent.setup);
    let events = parse_lines(&lines);
    let body = |name| &named(&events, name)[0]["body"];
    assert_eq!(
        [body("vramscope.pool.oom"), body("vramscope.job.exit")],
        [
            "Out of memory (full): a request for 2.00 GiB failed",
            "python exited with status 1 after 5.0s"
        ]
    );
    assert_eq!(values(&events, "k8s.pod.name"), ["train"; 2]);
    let is_marked = |event: &Value| event["attributes"]["vramscope.redacted"] == true;
    assert!(events.iter().all(is_marked));
    let whole = listed(&agent.setup);
    let uids = values(&whole, "log.record.uid");
    assert!((values(&events, "log.record.uid").iter()).all(|uid| uids.contains(uid)));
}

#[test]
fn without_an_agent_a_user_who_may_not_read_the_file_is_told_so() {
    let setup = open_setup();
    let mut agent = setup.start();
    end_job(&agent, "a");
    agent.terminate();
    fs::set_permissions(setup.path("state"), Permissions::from_mode(0o755)).unwrap();
    // Only root can be another user. For any other, the file is closed to its own user.
    let uid = match own_uid() {
        0 => 61_001,
        own => {
            fs::set_permissions(setup.path(FILE), Permissions::from_mode(0o000)).unwrap();
            own
        }
    };
    let (code, lines, error) = Caller::new(uid, "/user.slice").list(&setup);
    assert_eq!((code, &*lines), (Some(1), ""));
    assert!(error.contains("only root and the agent's user"), "{error}");
}

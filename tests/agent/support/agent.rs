//! The agent, with every path in a folder of its own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::http::{self, Response};
use super::standin::{self, Scenario};
use super::{Scrape, TIMEOUT, eventually, vramscope};

/// The settings that name a path, and where in the folder each points. Nothing is there at first.
const PATHS: [(&str, &str); 9] = [
    ("VRAMSCOPE_INGEST_SOCKET", "run/agent.sock"),
    ("VRAMSCOPE_STATE_DIR", "state"),
    ("VRAMSCOPE_NVML_LIBRARY", "libnvidia-ml.so.1"),
    ("VRAMSCOPE_PATH_PROCFS", "proc"),
    ("VRAMSCOPE_PATH_SYSFS", "sys"),
    ("VRAMSCOPE_PATH_KMSG", "kmsg"),
    ("VRAMSCOPE_PATH_POD_LOGS", "pods"),
    ("VRAMSCOPE_PATH_CONTAINER_LOGS", "containers"),
    ("VRAMSCOPE_KUBELET_SOCKET", "kubelet.sock"),
];

/// A clone shares the folder, which is how a test restarts an agent.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Setup {
    pub fn new() -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let env = PATHS.map(|(name, path)| (name.into(), folder.path().join(path).into()));
        let setup = Self {
            folder,
            args: Vec::new(),
            env: env.into(),
        };
        setup
            .env("VRAMSCOPE_WEB_LISTEN_ADDRESS", "127.0.0.1:0")
            .env("VRAMSCOPE_INTERVAL", "100ms")
            .env("NODE_NAME", "test-node")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn gpus(self, scenario: &Scenario) -> Self {
        self.env("VRAMSCOPE_NVML_LIBRARY", standin::library())
            .env("NVML_STANDIN_SCENARIO", scenario.path())
    }

    /// `serve`, `once` or `doctor` with these settings.
    pub fn command(&self, name: &str) -> Command {
        let mut command = vramscope();
        command
            .arg(name)
            .args(&self.args)
            .envs(self.env.iter().cloned());
        command
    }

    /// Runs `vramscope once`, which must succeed.
    pub fn once(&self) -> Scrape {
        let (code, exposition, log) = super::outcome(&mut self.command("once"));
        assert_eq!(code, Some(0), "{log}");
        Scrape::parse(&exposition)
    }

    pub fn start(&self) -> Agent {
        self.start_command(
            self.command("serve"),
            File::create(self.path("stdout")).unwrap(),
        )
    }

    /// Returns once the agent is ready.
    pub fn start_command(&self, mut command: Command, stdout: impl Into<Stdio>) -> Agent {
        let stderr = File::create(self.path("stderr")).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap();
        let mut agent = Agent {
            child,
            setup: self.clone(),
            web: ([0, 0, 0, 0], 0).into(),
        };
        agent.web = eventually("the agent to listen", || {
            assert_eq!(agent.child.try_wait().unwrap(), None, "the agent ended");
            agent.logged_address("serving metrics on ")
        });
        eventually("readiness", || {
            (agent.get("/readyz").status == 200).then_some(())
        });
        agent
    }
}

/// Killed when dropped.
pub struct Agent {
    child: Child,
    pub setup: Setup,
    pub web: SocketAddr,
}

impl Agent {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn socket(&self) -> PathBuf {
        self.setup.path("run/agent.sock")
    }

    /// A client command that talks to this agent.
    pub fn client(&self) -> Command {
        let mut command = vramscope();
        command.env("VRAMSCOPE_INGEST_SOCKET", self.socket());
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.setup.path("stderr")).unwrap()
    }

    /// The address in the log line that starts with `lead` and a URL.
    pub fn logged_address(&self, lead: &str) -> Option<SocketAddr> {
        let log = self.log();
        let (_, url) = log
            .split_once(lead)?
            .1
            .split_once('\n')?
            .0
            .split_once("://")?;
        url.split('/').next()?.parse().ok()
    }

    pub fn get(&self, path: &str) -> Response {
        http::send(http::tcp(self.web), &format!("GET {path}"), &[], b"").unwrap()
    }

    /// Posts to the socket. `target` is a route with its query.
    pub fn post(&self, target: &str, body: impl AsRef<[u8]>) -> Response {
        let stream = http::unix(&self.socket()).unwrap();
        http::send(stream, &format!("POST {target}"), &[], body.as_ref()).unwrap()
    }

    /// Gets a route of the socket.
    pub fn ask(&self, target: &str) -> Response {
        let stream = http::unix(&self.socket()).unwrap();
        http::send(stream, &format!("GET {target}"), &[], b"").unwrap()
    }

    /// Waits until the first GPU's latest `count` samples in the history all pass `check`.
    #[track_caller]
    pub fn await_history(&self, count: usize, check: impl Fn(&Value) -> bool) {
        eventually("samples in the history", || {
            let history = self.ask("/v1/history").json();
            let samples = history["gpus"][0]["samples"].as_array()?.iter().rev();
            (samples.take_while(|sample| check(sample)).count() >= count).then_some(())
        });
    }

    #[track_caller]
    pub fn push(&self, target: &str, body: impl AsRef<[u8]>) {
        let response = self.post(target, body);
        assert_eq!(response.status, 202, "{}", response.text());
    }

    pub fn scrape(&self) -> Scrape {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200);
        Scrape::parse(response.text())
    }

    /// The first scrape that passes `check`.
    #[track_caller]
    pub fn scrape_until(&self, what: &str, check: impl Fn(&Scrape) -> bool) -> Scrape {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let scrape = self.scrape();
            if check(&scrape) {
                return scrape;
            }
            assert!(
                Instant::now() < deadline,
                "gave up waiting for {what} in:\n{}",
                scrape.text
            );
            std::thread::sleep(Duration::from_millis(80));
        }
    }

    /// Waits until the series has this value, or with `None`, until it is gone.
    #[track_caller]
    pub fn expect(&self, selector: &str, value: impl Into<Option<f64>>) -> Scrape {
        let value = value.into();
        self.scrape_until(
            &format!("{selector} to be {value:?}"),
            |scrape| match value {
                Some(_) => scrape.get(selector) == value,
                None => !scrape.has(selector),
            },
        )
    }

    /// The events on standard output so far.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let stdout = fs::read_to_string(self.setup.path("stdout")).unwrap();
        (stdout
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n')))
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["event_name"] == name)
        .collect()
    }

    /// Waits for at least `count` events.
    #[track_caller]
    pub fn await_events(&self, name: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {name}"), || {
            Some(self.events(name)).filter(|events| events.len() >= count)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.await_end()
    }

    pub fn await_end(&mut self) -> ExitStatus {
        eventually("the agent to end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}

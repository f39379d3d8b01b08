//! `vramscope events`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::Signal;

use super::*;
use crate::support::fixture_text;

/// Killed when dropped.
struct Follower(Child);

impl Follower {
    fn start(setup: &Setup, stdout: impl Into<Stdio>) -> Self {
        let notes = File::create(setup.path("notes")).unwrap();
        let mut command = setup.command("events");
        let command = command.args(["--follow", "--json"]);
        Self(command.stdout(stdout).stderr(notes).spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        let pid = rustix::process::Pid::from_child(&self.0);
        rustix::process::kill_process(pid, signal).unwrap();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn events_are_printed_oldest_first_with_their_sender_and_details() {
    let setup = Setup::new();
    write_file(setup.path(FILE), fixture_text("events/format-1.jsonl"));
    let expected = "\
2025-03-04T05:06:07Z error gpu.xid       Xid 79 on the GPU 0000:3a:00.0
    kernel   GPU has fallen off the bus.
2025-03-04T05:07:00Z error pool.oom      [pod ml/train-0] Out of memory (full).
    message  CUDA out of memory
    stack    File \"train.py\", line 7
               step()
2025-03-04T05:08:00Z warn  job.exit      [user 1001] python exited with status 1 after 5.0s
2025-03-04T05:09:00Z info  debug.report  [192.0.2.7] gdb: no errors
";
    assert_eq!(outcome(&mut setup.command("events")).1, expected);
    let recent = || outcome(setup.command("events").args(["--since", "1h"])).1;
    assert_eq!(recent(), "");

    let agent = setup.start();
    let mut earlier = job("earlier", 0);
    earlier["timestamp"] = json!(Utc::now() - TimeDelta::minutes(5));
    agent.push("/v1/jobs", json!([job("later", 0), earlier]).to_string());
    let text = recent();
    let lines: Vec<_> = text.lines().collect();
    assert!(
        lines.len() == 2 && lines[0].contains("earlier") && lines[1].contains("later"),
        "{text}"
    );
}

#[test]
fn no_text_of_a_user_reaches_the_terminal_as_an_escape() {
    let agent = Setup::new().start();
    let text = "a\x1b[2J\u{9b}2J\x07\x7f\r\nb";
    let oom = json!({"request_bytes": 9, "message": text, "stack": text});
    agent.push("/v1/ooms", oom.to_string());
    let mut report = report("a");
    report["stack_traces"] = json!([{"frames": [{"function": text, "file": text}]}]);
    agent.push("/v1/reports", report.to_string());
    for flags in [&[][..], &["--json"]] {
        let (_, printed, _) = outcome(agent.setup.command("events").args(flags));
        let is_escape = |c: char| c.is_control() && c != '\n';
        assert!(
            printed.contains("[2J") && !printed.contains(is_escape),
            "{printed:?}"
        );
    }
    assert_eq!(values(&listed(&agent.setup), "exception.message"), [text]);
}

#[test]
fn following_outlasts_restarts_and_a_lost_file_without_a_gap_or_a_repeat() {
    let setup = Setup::new();
    let mut agent = setup.start();
    end_job(&agent, "before");
    agent.terminate();
    let follower = Follower::start(&setup, File::create(setup.path("followed")).unwrap());
    let await_lines = |count| {
        eventually("the follower's lines", || {
            let text = fs::read_to_string(setup.path("followed")).unwrap();
            (text.matches('\n').count() >= count).then(|| parse_lines(&text))
        })
    };
    await_lines(1);
    let mut agent = setup.start();
    end_job(&agent, "first");
    await_lines(2);

    follower.signal(Signal::STOP);
    end_job(&agent, "unseen-before-the-stop");
    agent.terminate();
    let mut agent = setup.start();
    end_job(&agent, "second");
    follower.signal(Signal::CONT);
    await_lines(4);

    agent.terminate();
    fs::remove_file(setup.path(FILE)).unwrap();
    let agent = setup.start();
    end_job(&agent, "third");
    assert_eq!(
        executables(&await_lines(5)),
        [
            "before",
            "first",
            "unseen-before-the-stop",
            "second",
            "third"
        ]
    );

    follower.signal(Signal::STOP);
    for _ in 0..4 {
        agent.push("/v1/reports", json!(vec![report("a"); 300]).to_string());
    }
    follower.signal(Signal::CONT);
    eventually("a note on the gap", || {
        let notes = fs::read_to_string(setup.path("notes")).unwrap();
        notes.find("some are no longer kept")
    });
}

#[test]
fn a_closed_pipe_ends_a_follower_quietly_even_if_no_event_follows() {
    let agent = Setup::new().start();
    end_job(&agent, "only");
    let mut follower = Follower::start(&agent.setup, Stdio::piped());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("only"));
    drop(lines);
    assert!(eventually("its end", || follower.0.try_wait().unwrap()).success());
    assert_eq!(fs::read_to_string(agent.setup.path("notes")).unwrap(), "");
}

#[test]
fn without_an_agent_and_a_state_folder_it_names_both() {
    let setup = Setup::new();
    let (code, _, error) = outcome(&mut setup.command("events"));
    assert_eq!(code, Some(1));
    for part in ["run/agent.sock", FILE, "--state-dir"] {
        assert!(error.contains(part), "{error}");
    }
    let (code, _, error) = outcome(setup.command("events").arg("--since=5"));
    assert!(
        code == Some(2) && error.contains("with its unit"),
        "{error}"
    );
}

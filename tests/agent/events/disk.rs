//! The file of events, and a disk that fails.

use std::os::unix::fs::PermissionsExt;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::*;
use crate::support::fixture_text;

const WARNING: &str = "kept in memory alone";

fn await_written(setup: &Setup, executable: &str) {
    eventually("the event to be written", || {
        let text = fs::read_to_string(setup.path(FILE)).ok()?;
        text.contains(&format!("\"{executable}\"")).then_some(())
    });
}

#[test]
fn events_outlive_a_kill_in_a_private_file_and_equal_the_lines_of_standard_output() {
    let setup = with_kernel_log();
    let agent = setup.start();
    cause_xid(&agent, "31, pid=7, name=python, Ch 08");
    agent.push("/v1/reports", report("a").to_string());
    end_job(&agent, "last");
    agent.await_events("vramscope.job.exit", 1);
    await_written(&setup, "last");
    drop(agent);
    let mode = fs::metadata(setup.path(FILE)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let printed = fs::read_to_string(setup.path("stdout")).unwrap();
    assert_eq!(printed.lines().count(), 3);
    let list = || outcome(setup.command("events").arg("--json"));
    let (_, lines, note) = list();
    assert!(
        lines == printed && note.contains("no agent at"),
        "{lines}{note}"
    );
    write_file(setup.path("kmsg"), "");
    let _agent = setup.start();
    assert_eq!(list(), (Some(0), printed, String::new()));
}

#[test]
fn a_file_of_format_1_is_read_whole_and_damaged_lines_cost_only_themselves() {
    let setup = Setup::new();
    let stored = fixture_text("events/format-1.jsonl");
    let events = parse_lines(&stored).into_iter().skip(1);
    let events: Vec<_> = events.map(|mut line| line["event"].take()).collect();
    let (start, last) = stored.trim_end().rsplit_once('\n').unwrap();
    let torn = &last[..last.len() / 2];
    write_file(setup.path(FILE), format!("{start}\n\0\0\0\n{last}\n{torn}"));
    let mut agent = setup.start();
    assert_eq!(listed(&setup), events);

    end_job(&agent, "later");
    agent.terminate();
    let rewritten = fs::read_to_string(setup.path(FILE)).unwrap();
    assert!(rewritten.starts_with(&stored), "{rewritten}");
    assert!(executables(&listed(&setup)).contains(&"later"));
}

#[test]
fn a_file_of_a_newer_format_is_kept_aside() {
    let (setup, content) = (Setup::new(), "{\"version\":2}\nanything\n");
    write_file(setup.path(FILE), content);
    let (code, _, error) = outcome(&mut setup.command("events"));
    assert!(code == Some(1) && error.contains("has format 2"), "{error}");
    let agent = setup.start();
    end_job(&agent, "new");
    await_written(&setup, "new");
    assert!(agent.log().contains("has format 2"));
    let kept = fs::read_to_string(setup.path("state/events.jsonl.unreadable"));
    assert_eq!(kept.unwrap(), content);
}

#[test]
fn without_a_folder_events_stay_in_memory_with_one_warning_until_there_is_one() {
    let setup = Setup::new();
    write_file(setup.path("state"), "in the way");
    let agent = setup.start();
    for name in ["a", "b", "c"] {
        end_job(&agent, name);
        eventually("a warning", || agent.log().find(WARNING));
    }
    assert_eq!(executables(&listed(&setup)), ["a", "b", "c"]);
    fs::remove_file(setup.path("state")).unwrap();
    await_written(&setup, "a");
    eventually("the log", || agent.log().find("is written again"));

    fs::remove_dir_all(setup.path("state")).unwrap();
    end_job(&agent, "d");
    await_written(&setup, "d");
    assert_eq!(agent.log().matches(WARNING).count(), 1);
    drop(agent);
    assert_eq!(executables(&listed(&setup)), ["a", "b", "c", "d"]);
}

#[test]
fn a_full_disk_leaves_the_earlier_events_in_the_file() {
    let setup = Setup::new();
    // Files may have 8 blocks, which is 4 or 8 KiB. A write beyond that fails.
    let script = ["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"];
    let command = crate::support::under("sh", &script, &setup.command("serve"));
    let mut agent = setup.start_command(command, Stdio::null());
    end_job(&agent, "early");
    await_written(&setup, "early");
    agent.push("/v1/reports", json!(vec![report("a"); 100]).to_string());
    eventually("a warning", || agent.log().find(WARNING));
    end_job(&agent, "late");
    assert_eq!(executables(&listed(&setup)), ["early", "late"]);
    assert!(agent.terminate().success());
    assert_eq!(agent.log().matches(WARNING).count(), 1);
    assert_eq!(executables(&listed(&setup)), ["early"]);
    assert_eq!(fs::read_dir(setup.path("state")).unwrap().count(), 1);
}

#[test]
fn a_hung_disk_holds_up_nothing_and_its_events_join_the_others_when_it_answers() {
    let setup = Setup::new();
    fs::create_dir(setup.path("state")).unwrap();
    // Opening a FIFO waits until someone opens its other end.
    mknodat(CWD, setup.path(FILE), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let mut agent = setup.start();
    assert_eq!(super::answer(&agent, "after=7")["cursor"], 7);
    for name in ["a", "b"] {
        end_job(&agent, name);
        agent.scrape();
    }
    assert_eq!(executables(&listed(&setup)), ["a", "b"]);
    assert!(agent.terminate().success());
    assert_eq!(agent.log().matches("the disk does not answer").count(), 1);

    let agent = setup.start();
    end_job(&agent, "c");
    fs::write(setup.path(FILE), fixture_text("events/format-1.jsonl")).unwrap();
    eventually("the log", || agent.log().find("is written again"));
    drop(agent);
    let events = listed(&setup);
    assert_eq!(named(&events, "vramscope.gpu.xid").len(), 1);
    assert!(executables(&events).contains(&"c"));
}

#[test]
fn that_events_were_pushed_out_is_known_after_the_file_is_replaced() {
    let setup = Setup::new();
    write_file(setup.path(FILE), "{\"version\":1,\"pushed_out\":9}\n");
    let mut agent = setup.start();
    end_job(&agent, "later");
    agent.terminate();
    let agent = setup.start();
    let missed = ["after=8", "after=9"].map(|query| super::answer(&agent, query)["missed"].take());
    assert_eq!(missed, [true, false]);
}

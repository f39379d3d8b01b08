//! Kills the agent at random moments, with concurrent senders and an unreliable receiver.
//!
//! `VRAMSCOPE_TEST_KILLS` and `VRAMSCOPE_TEST_SEED` set the number of kills and the random seed.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use serde_json::json;
use tonic::Code;

use super::{dropped, event_counts};
use crate::otlp::{Answer, PROTOCOLS, Receiver, UNAVAILABLE, report};
use crate::support::{Setup, eventually, http};

const SENDERS: usize = 4;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Stops the senders when dropped, even if the test panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Progress {
    finished: AtomicBool,
    acknowledged: AtomicUsize,
}

/// Sends numbered reports, never one twice, and returns the numbers that got a 202.
fn send_until_finished(
    socket: &Path,
    sender: usize,
    mut random: Rng,
    progress: &Progress,
) -> Vec<u64> {
    let mut acknowledged = Vec::new();
    let mut next = 0;
    while !progress.finished.load(Relaxed) {
        thread::sleep(Duration::from_millis(random.u64(0..10)));
        let Ok(stream) = http::unix(socket) else {
            continue;
        };
        let numbers = next..next + random.u64(1..4);
        next = numbers.end;
        let body: Vec<_> = numbers
            .clone()
            .map(|number| report(&format!("{sender} {number}")))
            .collect();
        if let Ok(response) = http::send(
            stream,
            "POST /v1/reports",
            &[],
            json!(body).to_string().as_bytes(),
        ) {
            assert!(matches!(response.status, 202 | 503), "{}", response.text());
            if response.status == 202 {
                acknowledged.extend(numbers);
                progress.acknowledged.fetch_add(1, Relaxed);
            }
        }
    }
    acknowledged
}

fn fail_at_random(receiver: &Receiver, mut random: Rng) {
    receiver.script(move |_| match random.u8(0..20) {
        0 => UNAVAILABLE,
        1 => Answer::Fail(401, Code::Unauthenticated),
        2 => Answer::HangUp,
        3 => Answer::AcceptAndHangUp,
        4 => Answer::Silence,
        _ => Answer::Accept,
    });
}

fn kill_repeatedly(setup: &Setup, kills: u64, random: &mut Rng, progress: &Progress) {
    for _ in 0..kills {
        // One agent in four is killed during start-up and recovery.
        if random.u8(0..4) == 0 {
            let mut starting = setup
                .command("serve")
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            thread::sleep(Duration::from_micros(random.u64(0..60_000)));
            starting.kill().unwrap();
            starting.wait().unwrap();
        } else {
            let before = progress.acknowledged.load(Relaxed);
            let agent = setup.start();
            eventually("a 202", || {
                (progress.acknowledged.load(Relaxed) > before + SENDERS).then_some(())
            });
            event_counts(&agent.scrape());
            thread::sleep(Duration::from_micros(random.u64(0..200_000)));
        }
    }
}

#[test]
fn nothing_acknowledged_is_lost() {
    let kills = setting("VRAMSCOPE_TEST_KILLS", 8);
    let seed = setting("VRAMSCOPE_TEST_SEED", 1);
    let mut random = Rng::with_seed(seed);
    for protocol in PROTOCOLS {
        let receiver = Receiver::start(protocol);
        fail_at_random(&receiver, random.fork());
        // Small enough that segments fill up and are deleted during the test.
        let setup = receiver.setup_for_logs().arg("--spool.max-size=32MiB");
        let (socket, progress) = (&setup.path("run/agent.sock"), &Progress::default());
        let acknowledged: Vec<Vec<u64>> = thread::scope(|scope| {
            let spawn = |sender| {
                let random = random.fork();
                scope.spawn(move || send_until_finished(socket, sender, random, progress))
            };
            let senders: Vec<_> = (0..SENDERS).map(spawn).collect();
            let stop_senders = StopOnDrop(&progress.finished);
            kill_repeatedly(&setup, kills, &mut random, progress);
            drop(stop_senders);
            senders
                .into_iter()
                .map(|sender| sender.join().unwrap())
                .collect()
        });

        receiver.always(Answer::Accept);
        let agent = setup.start();
        let drained = agent.scrape_until("the spool to drain", |scrape| {
            scrape.has("vramscope_spool_usage_bytes") && event_counts(scrape)[1] == 0.0
        });
        // A kill can leave an unacknowledged entry incomplete. Nothing else may be dropped.
        assert_eq!(event_counts(&drained)[2], dropped(&drained, "damaged"));

        let logs = receiver.logs();
        let mut uids = HashMap::new();
        let mut arrived = vec![Vec::new(); SENDERS];
        for log in &logs {
            let (session, uid) = (log.text("session.id"), log.text("log.record.uid"));
            match uids.insert(session, uid) {
                Some(first) => assert_eq!(first, uid, "the resend of {session} has another uid"),
                None => {
                    let (sender, number) = session.split_once(' ').unwrap();
                    arrived[sender.parse::<usize>().unwrap()].push(number.parse::<u64>().unwrap());
                }
            }
        }
        for (acknowledged, arrived) in acknowledged.iter().zip(&arrived) {
            assert!(arrived.is_sorted(), "out of order with seed {seed}");
            let lost: Vec<_> = acknowledged
                .iter()
                .filter(|number| arrived.binary_search(number).is_err())
                .collect();
            assert!(lost.is_empty(), "lost with seed {seed}: {lost:?}");
        }
        let total: usize = acknowledged.iter().map(Vec::len).sum();
        assert!(total > 0);
        println!(
            "{protocol:?}: {kills} kills, {total} acknowledged, {} arrived, {} repeats, 0 lost",
            uids.len(),
            logs.len() - uids.len()
        );
    }
}

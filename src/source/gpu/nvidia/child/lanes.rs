//! The threads that call the driver.
//!
//! Usually one thread, a *lane*, makes every call. When a call is overdue, the main thread starts
//! another lane, which carries on without it. A lane ends when it finds that another has taken over.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::job::{Driver, JobResult};
use super::state::ChildState;
use crate::source::gpu::nvidia::schedule::{Next, OVERDUE};
use crate::source::spawn_thread;
use crate::sync::Lock;

/// The time between reports while readings are queueing.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

struct Lanes {
    driver: &'static Driver,
    shared: Mutex<Shared>,
    wake_lane: Condvar,
    wake_main: Condvar,
}

struct Shared {
    state: ChildState,
    /// When the lane that has no job will look for one.
    free_lane_wakes: Option<Instant>,
    main_wakes: Instant,
}

/// Keeps a lane free or working, so that no single call holds up the others.
pub(super) fn run(driver: &'static Driver, state: ChildState) -> ! {
    let lanes: &Lanes = Box::leak(Box::new(Lanes {
        driver,
        shared: Mutex::new(Shared {
            state,
            free_lane_wakes: None,
            main_wakes: Instant::now(),
        }),
        wake_lane: Condvar::new(),
        wake_main: Condvar::new(),
    }));
    let mut shared = lanes.shared.locked();
    loop {
        let now = Instant::now();
        let until = match (
            shared.state.scheduler.active_until(now),
            shared.free_lane_wakes,
        ) {
            (Some(until), _) => until,
            (None, Some(wakes)) => wakes.max(now) + OVERDUE,
            (None, None) => {
                // If the thread cannot be started, the next pass tries again.
                let is_started = spawn_thread("lane", || lanes.work()).is_ok();
                shared.free_lane_wakes = is_started.then_some(now);
                now + OVERDUE
            }
        };
        shared.main_wakes = until;
        shared = wait(&lanes.wake_main, shared, until);
    }
}

impl Lanes {
    fn work(&self) {
        let mut shared = self.shared.locked();
        // A lane that takes over has not been idle, so a report may be due at once.
        let mut woke = shared.state.reported_at;
        loop {
            shared.free_lane_wakes = None;
            let now = Instant::now();
            shared.state.check_sleep(now);
            let (id, job) = match shared.state.scheduler.next(now) {
                Next::Run(id, job) => (id, job),
                Next::Taken => return,
                Next::WaitUntil(until) => {
                    shared.state.report(true, now);
                    shared.free_lane_wakes = Some(until);
                    self.expect_main_by(&shared, until + OVERDUE);
                    shared = wait(&self.wake_lane, shared, until);
                    woke = Instant::now();
                    continue;
                }
            };
            if now > shared.state.reported_at.max(woke) + REPORT_INTERVAL {
                shared.state.report(false, now);
            }
            let order = shared.state.prepare(job, now);
            self.expect_main_by(&shared, now + 2 * OVERDUE);
            drop(shared);

            let observer = |is_good| {
                let scheduler = &mut self.shared.locked().state.scheduler;
                scheduler.call_returned(id, is_good, Instant::now());
            };
            let result = order.map_or_else(JobResult::default, |it| self.driver.run(it, &observer));

            shared = self.shared.locked();
            shared.state.finish(id, job, result, Instant::now());
            if shared.free_lane_wakes.is_some() {
                return self.wake_lane.notify_one();
            }
        }
    }

    fn expect_main_by(&self, shared: &Shared, deadline: Instant) {
        if shared.main_wakes > deadline {
            self.wake_main.notify_one();
        }
    }
}

fn wait<'a>(
    condition: &Condvar,
    shared: MutexGuard<'a, Shared>,
    until: Instant,
) -> MutexGuard<'a, Shared> {
    let waited = condition.wait_timeout(shared, until - Instant::now());
    waited.unwrap_or_else(PoisonError::into_inner).0
}

//! The latest events, kept for listing. `docs/events.md` describes the limits and the file.
//!
//! All of them are in memory, and every reader reads them there. One thread copies them to a file,
//! which is read only at the start. So a disk that fails or hangs holds up nothing else.

mod entry;
mod file;
mod latest;

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use chrono::Utc;

pub(crate) use self::entry::{Entry, Part};
pub(crate) use self::file::EventFile;
#[cfg(fuzzing)]
pub(crate) use self::file::read_events;
use self::latest::{Found, Latest};
use crate::model::event_list::EventQuery;
use crate::sync::Lock;

/// Neither the agent's start nor its stop waits longer for the disk.
const HUNG_AFTER: Duration = Duration::from_secs(2);
/// Bounds the syncs that a stream of events causes.
const PAUSE_AFTER_A_WRITE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(5);

pub(crate) struct EventStore {
    file: EventFile,
    state: Mutex<StoreState>,
    changed: Condvar,
}

#[derive(Default)]
struct StoreState {
    latest: Latest,
    has_unwritten: bool,
    /// Since when the thread has been waiting for the disk.
    busy_since: Option<Instant>,
    /// Ends the thread's pause.
    is_flush_wanted: bool,
    /// A failure has been logged, and no write has worked since.
    is_failing: bool,
}

impl EventStore {
    /// Returns once the stored events are read, unless the disk hangs.
    pub fn start(state_dir: &Path) -> io::Result<Arc<Self>> {
        let store = Arc::new(Self {
            file: EventFile::new(state_dir),
            state: Mutex::new(StoreState {
                busy_since: Some(Instant::now()),
                ..StoreState::default()
            }),
            changed: Condvar::new(),
        });
        let writer = Arc::clone(&store);
        (thread::Builder::new().name("event-store".into())).spawn(move || writer.run())?;
        let state = store.wait_while(HUNG_AFTER, |state| state.busy_since.is_some());
        store.warn_if_hung(state);
        Ok(store)
    }

    pub fn add(&self, entries: Vec<Entry>) {
        // Numbers are times, so that a cursor stays good even if a restart loses the file.
        let number = u64::try_from(Utc::now().timestamp_micros()).unwrap_or(0);
        let mut state = self.state.locked();
        for entry in entries {
            state.latest.push(number, Arc::new(entry));
        }
        state.has_unwritten = true;
        self.changed.notify_all();
        self.warn_if_hung(state);
    }

    pub fn find(&self, query: &EventQuery, is_listed: impl Fn(&Entry) -> bool) -> Found {
        self.state.locked().latest.find(query, is_listed)
    }

    /// Waits for one more attempt to write what the file lacks.
    pub fn flush(&self, deadline: Instant) {
        self.state.locked().is_flush_wanted = true;
        self.changed.notify_all();
        let timeout = HUNG_AFTER.min(deadline.saturating_duration_since(Instant::now()));
        drop(self.wait_while(timeout, |state| {
            (state.has_unwritten && state.is_flush_wanted) || state.busy_since.is_some()
        }));
    }

    fn run(&self) {
        self.load();
        // The last number in the file. `None` while the file may end in an unfinished line.
        let mut written = None;
        loop {
            let mut state = self.wait_while(Duration::MAX, |state| !state.has_unwritten);
            state.busy_since = Some(Instant::now());
            (state.has_unwritten, state.is_flush_wanted) = (false, false);
            drop(state);

            let outcome = self.write(written);
            written = outcome.as_ref().ok().copied();
            let mut state = self.state.locked();
            state.busy_since = None;
            state.has_unwritten |= outcome.is_err();
            self.changed.notify_all();
            self.log_change(state, outcome.map(drop));

            let pause = written.map_or(PAUSE_AFTER_A_FAILURE, |_| PAUSE_AFTER_A_WRITE);
            drop(self.wait_while(pause, |state| !state.is_flush_wanted));
        }
    }

    fn load(&self) {
        let stored = self.file.read_or_set_aside();
        let mut state = self.state.locked();
        let arrived_meanwhile = mem::replace(&mut state.latest, stored);
        for (number, entry) in arrived_meanwhile.after(0) {
            state.latest.push(number, entry);
        }
        state.busy_since = None;
        self.changed.notify_all();
    }

    /// Returns the last number that the file now has.
    fn write(&self, written: Option<u64>) -> io::Result<u64> {
        let entries_after = |number| {
            let latest = &self.state.locked().latest;
            (latest.after(number), latest.last_number())
        };
        if let Some((entries, last)) = written.map(entries_after)
            && self.file.append(&entries).is_ok()
        {
            return Ok(last);
        }
        let (entries, last) = entries_after(0);
        let pushed_out = self.state.locked().latest.pushed_out;
        self.file.replace(&entries, pushed_out).map(|()| last)
    }

    fn warn_if_hung(&self, state: MutexGuard<'_, StoreState>) {
        if (state.busy_since).is_some_and(|since| since.elapsed() >= HUNG_AFTER) {
            self.log_change(state, Err(io::Error::other("the disk does not answer")));
        }
    }

    /// Logs an outage's start and its end, without the lock.
    fn log_change(&self, mut state: MutexGuard<'_, StoreState>, outcome: io::Result<()>) {
        let was_failing = mem::replace(&mut state.is_failing, outcome.is_err());
        drop(state);
        let path = self.file.path();
        match (outcome, was_failing) {
            (Err(error), false) => log::warn!(
                "cannot write {}: {error}; the latest events are kept in memory alone (see --state-dir)",
                path.display()
            ),
            (Ok(()), true) => log::info!("{} is written again", path.display()),
            _ => {}
        }
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut StoreState) -> bool,
    ) -> MutexGuard<'_, StoreState> {
        let woken = (self.changed).wait_timeout_while(self.state.locked(), timeout, condition);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}

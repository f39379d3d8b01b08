//! Tests that call the writer and the reader directly, without their threads.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use chrono::DateTime;
use tempfile::TempDir;

use super::*;
use crate::export::events::queue::IfUnavailable;
use crate::export::events::sender::SenderId;
use crate::export::otlp::json_lines;
use crate::model::delivery::{DropReason, EventCounts};
use crate::model::event::{Event, EventName, Severity};
use crate::model::pushed::{Owner, Peer};

struct TestSpool {
    spool: Arc<Spool>,
    writer: SpoolWriter,
    reader: SpoolReader,
    folder: TempDir,
}

fn event(id: u64) -> Event {
    let time = DateTime::UNIX_EPOCH;
    Event::new(EventName::JobExit, time, Severity::Info, &id.to_string())
}

impl TestSpool {
    /// A spool with `count` events, in segments of 2 KiB, which is about eight events.
    fn filled(count: u64) -> Self {
        let mut test = Self::open(TempDir::new().unwrap(), 64 << 10);
        (0..count).for_each(|id| test.submit([id]).unwrap());
        test
    }

    fn open(folder: TempDir, max_bytes: u64) -> Self {
        let spool = Spool::new(folder.path(), max_bytes, &Stdout::start().unwrap());
        let mut writer = SpoolWriter::new(&spool, None);
        writer.open_folder().unwrap();
        Self {
            reader: SpoolReader::new(&spool),
            spool,
            writer,
            folder,
        }
    }

    fn restart(self) -> Self {
        drop(self.writer);
        Self::open(self.folder, self.spool.max_bytes)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn segments(&self) -> Vec<PathBuf> {
        let firsts = self.spool.folder.segments().unwrap().into_iter();
        firsts
            .map(|first| self.spool.folder.segment(first))
            .collect()
    }

    fn submit(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<(), Unavailable> {
        self.submit_as(1, ids)
    }

    fn submit_as(
        &mut self,
        user: u32,
        ids: impl IntoIterator<Item = u64>,
    ) -> Result<(), Unavailable> {
        let owner = Owner {
            peer: Peer::User(user),
            workload: Default::default(),
        };
        let lines = json_lines(ids.into_iter().map(event));
        let (batch, mut reply) =
            Batch::from_producer(SenderId::of(&owner), lines, IfUnavailable::Refuse);
        self.spool.enqueue(batch);
        self.writer.write_queued().unwrap();
        reply.try_recv().unwrap()
    }

    fn deliver_request(&mut self) -> Vec<u64> {
        let entries = self.reader.next_entries().unwrap();
        self.reader.acknowledge(&entries, 0);
        let bodies = entries.iter().map(|entry| &entry.record.body);
        bodies.map(|body| body.parse().unwrap()).collect()
    }

    fn drain(&mut self) -> Vec<u64> {
        let requests = std::iter::repeat_with(|| self.deliver_request());
        let ids = requests
            .take_while(|ids| !ids.is_empty())
            .flatten()
            .collect();

        assert_eq!(self.counts().queued, 0);
        ids
    }

    fn counts(&self) -> EventCounts {
        self.spool.queue.state.locked().counts
    }

    fn damaged(&self) -> u64 {
        self.counts().dropped(DropReason::Damaged)
    }
}

#[test]
fn random_use_with_restarts_matches_a_queue() {
    let mut test = TestSpool::filled(0);
    let mut random = fastrand::Rng::with_seed(1);
    let mut model = VecDeque::new();
    let mut next = 0;
    let mut refusals = 0;
    for _ in 0..600 {
        match random.u8(0..10) {
            0 => test = test.restart(),
            1..=2 => test
                .deliver_request()
                .into_iter()
                .for_each(|id| assert_eq!(model.pop_front(), Some(id))),
            _ => {
                let ids = next..next + random.u64(1..6);
                next = ids.end;
                match test.submit(ids.clone()) {
                    Ok(()) => model.extend(ids),
                    Err(_) => refusals += 1,
                }
            }
        }
        let sizes = test
            .segments()
            .into_iter()
            .map(|path| path.metadata().unwrap().len());
        let on_disk = sizes.sum();
        assert_eq!(test.spool.usage().unwrap().bytes, Some(on_disk));
        assert_eq!(test.counts().queued, model.len() as u64);
        assert_eq!(test.damaged(), 0);
    }
    assert!(refusals > 0, "the spool was never full");
    assert_eq!(test.drain(), Vec::from(model));
}

#[test]
fn damage_anywhere_loses_only_the_affected_entries_and_is_counted() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..40 {
        let mut test = TestSpool::filled(20);
        let paths = test.segments();
        let path = &paths[random.usize(..paths.len())];
        let mut bytes = fs::read(path).unwrap();
        let at = random.usize(..bytes.len());
        let most_lost = match random.u8(0..3) {
            0 => {
                bytes[at] ^= 1 << random.u8(0..5);
                2
            }
            1 => {
                bytes[at..].iter_mut().take(400).for_each(|byte| *byte = 0);
                4
            }
            _ => {
                bytes.truncate(at);
                10
            }
        };
        fs::write(path, bytes).unwrap();
        if round % 2 == 1 {
            test = test.restart();
        }
        test.submit([20]).unwrap();
        let ids = test.drain();
        assert!(
            ids.is_sorted() && ids.ends_with(&[20]),
            "round {round}: {ids:?}"
        );
        assert_eq!(test.damaged(), 21 - ids.len() as u64, "round {round}");
        assert!((1..=most_lost).contains(&test.damaged()), "round {round}");
    }
}

#[test]
fn any_segments_that_are_removed_while_the_agent_is_stopped_are_counted() {
    for removed in 1..8 {
        let test = TestSpool::filled(25);
        let paths = test.segments();
        assert_eq!(paths.len(), 3);
        for index in (0..3).filter(|index| removed >> index & 1 == 1) {
            fs::remove_file(&paths[index]).unwrap();
        }
        let mut test = test.restart();
        test.submit([25]).unwrap();
        let delivered = test.drain().len() as u64;
        assert_eq!(test.damaged(), 26 - delivered, "{removed:03b}");
        let mut test = test.restart();
        assert_eq!((test.drain(), test.damaged()), (vec![], 0));
    }
}

#[test]
fn an_incomplete_last_entry_is_saved_as_damaged() {
    for padding in [0, 500] {
        let test = TestSpool::filled(3);
        let path = &test.segments()[0];
        let mut bytes = fs::read(path).unwrap();
        bytes.splice(bytes.len() - 9.., vec![b' '; padding]);
        fs::write(path, bytes).unwrap();
        let mut test = test.restart();
        test.submit([3]).unwrap();
        assert_eq!((test.drain(), test.damaged()), (vec![0, 1, 3], 1));
        let damaged = fs::read_to_string(test.path("damaged")).unwrap();
        assert!(damaged.contains(r#""body":"2""#));
    }
}

#[test]
fn the_padding_that_format_1_allows_is_not_damage() {
    let test = TestSpool::filled(23);
    let newest = test.segments().pop().unwrap();
    let mut bytes = fs::read(&newest).unwrap();
    assert!(bytes.ends_with(b"}\n"), "the writer does not pad");
    bytes.resize(4096, b' ');
    fs::write(newest, bytes).unwrap();
    let mut test = test.restart();
    assert_eq!((test.drain(), test.damaged()), (Vec::from_iter(0..23), 0));
    assert!(!test.path("damaged").exists());
}

#[test]
fn batches_of_any_size_go_into_one_open_segment() {
    let mut test = TestSpool::open(TempDir::new().unwrap(), 64 << 20);
    let mut random = fastrand::Rng::with_seed(3);
    let mut next = 0;
    for _ in 0..60 {
        let ids = next..next + random.choice([1, 1, 2, 7, 40]).unwrap();
        next = ids.end;
        test.submit(ids.clone()).unwrap();
        assert_eq!(test.drain(), Vec::from_iter(ids));
    }
    assert_eq!((test.segments().len(), test.damaged()), (1, 0));
}

#[test]
fn a_corrupt_cursor_or_version_repeats_events_and_loses_none() {
    let mut test = TestSpool::filled(2);
    assert_eq!(test.drain(), [0, 1]);
    test.submit([2]).unwrap();
    let cursor = fs::read_to_string(test.path("cursor")).unwrap();
    fs::write(test.path("cursor"), cursor.replacen("02 ", "03 ", 1)).unwrap();
    fs::write(test.path("version"), b"\xff\0").unwrap();
    assert_eq!(test.restart().drain(), [0, 1, 2]);
}

#[test]
fn deleting_an_empty_newest_segment_loses_no_new_event() {
    let test = TestSpool::filled(2);
    fs::write(test.spool.folder.segment(2), "\n").unwrap();
    let mut test = test.restart();
    test.submit([2]).unwrap();
    assert_eq!((test.drain(), test.damaged()), (vec![0, 1, 2], 0));
}

#[test]
fn opening_the_folder_deletes_delivered_segments_and_no_others() {
    let mut test = TestSpool::filled(20);
    let oldest = &test.segments()[0];
    let delivered = test.deliver_request().len() + test.deliver_request().len();
    fs::write(oldest, "left by a failed deletion").unwrap();
    test.writer.open_folder().unwrap();
    assert!(!oldest.exists());
    assert_eq!(test.drain(), Vec::from_iter(delivered as u64..20));
}

#[test]
fn nothing_is_written_to_a_segment_that_was_moved_away() {
    let mut test = TestSpool::filled(2);
    fs::rename(&test.segments()[0], test.path("moved")).unwrap();
    test.submit([2]).unwrap();
    assert_eq!((test.drain(), test.damaged()), (vec![2], 2));
}

#[test]
fn the_agents_own_events_survive_a_deleted_folder() {
    let mut test = TestSpool::filled(0);
    fs::remove_dir_all(&test.folder).unwrap();
    test.spool.queue.emit(json_lines([event(7)]));
    test.writer.write_queued().unwrap_err();
    assert_eq!(test.counts().queued, 1);
    test.writer.open_folder().unwrap();
    test.writer.write_queued().unwrap();
    assert_eq!(test.drain(), [7]);
}

#[test]
fn a_folder_that_replaces_the_spool_keeps_its_events() {
    let mut test = TestSpool::filled(0);
    let other = TestSpool::filled(2).folder;
    fs::remove_dir_all(&test.folder).unwrap();
    fs::rename(&other, &test.folder).unwrap();
    test.spool.queue.emit(json_lines([event(7)]));
    test.writer.write_queued().unwrap_err();
    let error = test.writer.open_folder().unwrap_err();
    assert!(matches!(error, OpenError::Replaced));
    assert_eq!(test.restart().drain(), [0, 1]);
}

#[test]
fn the_agents_own_events_fit_into_a_full_spool_until_they_are_dropped_and_counted() {
    let mut test = TestSpool::filled(0);
    for user in 1..4 {
        while test.submit_as(user, 0..1).is_ok() {}
    }
    (0..200).for_each(|_| test.spool.queue.emit(json_lines([event(99)])));
    test.writer.write_queued().unwrap();
    let kept = test.drain().into_iter().filter(|&id| id == 99).count() as u64;
    assert!((30..200).contains(&kept), "{kept}");
    assert_eq!(test.counts().dropped(DropReason::Full), 200 - kept);
}

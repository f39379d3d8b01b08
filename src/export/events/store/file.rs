//! The file of stored events: a line with the format's version, then a line for each event.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::entry::Entry;
use super::latest::{self, Latest, Numbered};
use crate::model::event_list::Account;

const FILE_NAME: &str = "events.jsonl";
const VERSION: u32 = 1;
/// Events are appended up to this size. Then the file is replaced by one with the kept events alone.
const MAX_BYTES: u64 = 2 * latest::MAX_BYTES as u64;
/// Any reader of JSON keeps numbers up to this one exact. Microseconds reach it in the year 2255.
const MAX_NUMBER: u64 = 1 << 53;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// The highest number of an event that is no longer in the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pushed_out: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Line<Sender, Event> {
    number: u64,
    sender: Sender,
    event: Event,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has format {0}, and this release reads format {VERSION}")]
    OtherFormat(u32),
}

impl ReadError {
    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Io(error) => Some(error.kind()),
            Self::OtherFormat(_) => None,
        }
    }

    pub fn is_missing_file(&self) -> bool {
        matches!(
            self.kind(),
            Some(ErrorKind::NotFound | ErrorKind::NotADirectory)
        )
    }
}

/// Skips damaged lines, such as a last one that a crash left unfinished.
pub(crate) fn read_events(file: impl Read) -> Result<Latest, ReadError> {
    let mut latest = Latest::default();
    for (index, line) in BufReader::new(file.take(MAX_BYTES))
        .split(b'\n')
        .enumerate()
    {
        let line = line?;
        if index == 0
            && let Ok(header) = serde_json::from_slice::<Header>(&line)
        {
            if header.version != VERSION {
                return Err(ReadError::OtherFormat(header.version));
            }
            latest.pushed_out = header.pushed_out.unwrap_or(0);
        }
        if let Ok(line) = serde_json::from_slice::<Line<Option<Account>, Box<RawValue>>>(&line)
            && line.number < MAX_NUMBER
            && let Some(entry) = Entry::new(line.event, line.sender)
        {
            latest.push(line.number, Arc::new(entry));
        }
    }
    Ok(latest)
}

pub(crate) struct EventFile {
    folder: PathBuf,
}

impl EventFile {
    pub fn new(state_dir: &Path) -> Self {
        let folder = state_dir.to_owned();
        Self { folder }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    pub fn read(&self) -> Result<Latest, ReadError> {
        read_events(File::open(self.path())?)
    }

    /// Moves a file that cannot be read aside, so that the next write does not destroy it.
    pub(super) fn read_or_set_aside(&self) -> Latest {
        self.read().unwrap_or_else(|error| {
            if !error.is_missing_file() {
                let (path, aside) = (self.path(), self.path().with_added_extension("unreadable"));
                let kept = match fs::rename(&path, &aside) {
                    Ok(()) => format!(", and the file is kept as {}", aside.display()),
                    Err(_) => String::new(),
                };
                let path = path.display();
                log::warn!("cannot read {path}: {error}; earlier events are not listed{kept}");
            }
            Latest::default()
        })
    }

    /// Fails if the file is missing, or would grow beyond its limit.
    pub(super) fn append(&self, entries: &[Numbered]) -> io::Result<()> {
        let file = OpenOptions::new().append(true).open(self.path())?;
        let bytes: usize = entries.iter().map(|(_, entry)| entry.bytes).sum();
        if file.metadata()?.len() + bytes as u64 > MAX_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        write_entries(BufWriter::new(&file), entries)?;
        file.sync_data()
    }

    pub(super) fn replace(&self, entries: &[Numbered], pushed_out: u64) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // One fixed name, so that crashes leave at most one such file behind.
        let draft = self.path().with_added_extension("new");
        let _ = fs::remove_file(&draft);
        let write = || {
            let mut options = OpenOptions::new();
            let file = (options.write(true).create_new(true).mode(0o600)).open(&draft)?;
            let mut lines = BufWriter::new(&file);
            let header = Header {
                version: VERSION,
                pushed_out: (pushed_out > 0).then_some(pushed_out),
            };
            write_line(&mut lines, &header)?;
            write_entries(lines, entries)?;
            file.sync_all()?;
            fs::rename(&draft, self.path())
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // The next thing to happen to a faulty node is often a power cycle.
        File::open(&self.folder)?.sync_all()
    }
}

fn write_entries(mut lines: impl Write, entries: &[Numbered]) -> io::Result<()> {
    for (number, entry) in entries {
        let line = Line {
            number: *number,
            sender: &entry.sender,
            event: &entry.json,
        };
        write_line(&mut lines, &line)?;
    }
    lines.flush()
}

fn write_line(lines: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, line)?;
    lines.write_all(b"\n")
}

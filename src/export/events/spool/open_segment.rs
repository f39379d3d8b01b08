//! The segment file that the writer appends to.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::line;
use crate::export::events::queue::Batch;

const MAX_BUFFER_BYTES: u64 = 256 << 10;

pub(super) struct OpenSegment {
    file: File,
    path: PathBuf,
    inode: u64,
    pub synced_bytes: u64,
}

impl OpenSegment {
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            inode: file.metadata()?.ino(),
            file,
            path,
            synced_bytes: 0,
        })
    }

    /// False if the file was moved, replaced or truncated. Entries appended then would be lost.
    pub fn is_intact(&self) -> bool {
        fs::metadata(&self.path)
            .is_ok_and(|found| found.ino() == self.inode && found.len() == self.synced_bytes)
    }

    /// Appends and syncs the events, numbered from `first`. Close the segment after an error.
    pub fn append(&mut self, batches: &[Batch], first: u64) -> io::Result<()> {
        let bytes: u64 = batches.iter().map(line::size_of_batch).sum();
        if let Err(error) = self.write_and_sync(batches, first, bytes) {
            // If the truncation fails too, refused events may be delivered, but none is lost.
            let _ = self.file.set_len(self.synced_bytes);
            return Err(error);
        }
        self.synced_bytes += bytes;
        Ok(())
    }

    fn write_and_sync(&self, batches: &[Batch], mut number: u64, bytes: u64) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(bytes.min(MAX_BUFFER_BYTES) as usize, &self.file);
        for batch in batches {
            line::write_batch(&mut out, batch, number)?;
            number += batch.count;
        }
        out.flush()?;
        self.file.sync_data()
    }
}

//! Totals the live blocks of one device by the stack that allocated them.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::reader::{DictField, ShapeError, TreeReader};
use super::tree::ValueId;
use crate::model::oom::{CallSite, Holder};

const HOLDERS_KEPT: usize = 5;
const FRAMES_KEPT: usize = 3;
/// After this many distinct stacks, blocks with a new stack are counted as having no stack.
const MAX_STACKS: usize = 100_000;
const MAX_NAME_BYTES: usize = 300;

/// A [`CallSite`] that borrows its text from the snapshot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RawCallSite<'a> {
    file: &'a [u8],
    line: Option<u64>,
    function: &'a [u8],
}

impl RawCallSite<'_> {
    /// True for a `.py` file, `<stdin>` or a notebook cell, and false for C++ frames.
    fn is_python(&self) -> bool {
        self.file.ends_with(b".py") || self.file.starts_with(b"<")
    }

    fn is_library(&self) -> bool {
        memchr::memmem::find(self.file, b"-packages/").is_some()
    }
}

#[derive(Default)]
pub(super) struct HolderTotals<'a> {
    /// The bytes and the number of blocks of each stack. Both maps hold indexes into this.
    totals: Vec<(u64, u64)>,
    by_stack: HashMap<Vec<RawCallSite<'a>>, usize>,
    /// A cache: in a pickle, blocks from one call site often share one list of frames.
    by_frame_list: HashMap<Option<ValueId>, usize>,
}

impl<'a> HolderTotals<'a> {
    pub fn add(
        &mut self,
        reader: &TreeReader<'a>,
        frames: DictField,
        size: u64,
    ) -> Result<(), ShapeError> {
        let index = match self.by_frame_list.get(&frames.value) {
            Some(&index) => index,
            None => {
                let index = self.index_of(identifying_frames(reader, frames)?);
                self.by_frame_list.insert(frames.value, index);
                index
            }
        };
        let (bytes, blocks) = &mut self.totals[index];
        *bytes = bytes.saturating_add(size);
        *blocks += 1;
        Ok(())
    }

    fn index_of(&mut self, mut stack: Vec<RawCallSite<'a>>) -> usize {
        if self.totals.len() >= MAX_STACKS && !self.by_stack.contains_key(&stack) {
            stack.clear();
        }
        *self.by_stack.entry(stack).or_insert_with(|| {
            self.totals.push((0, 0));
            self.totals.len() - 1
        })
    }

    pub fn largest(self) -> Vec<Holder> {
        let with_totals = |(stack, index): (_, usize)| (Reverse(self.totals[index]), stack);
        let mut stacks: Vec<_> = self.by_stack.into_iter().map(with_totals).collect();
        stacks.sort_unstable();
        let call_site = |frame: &RawCallSite| CallSite {
            file: String::from_utf8_lossy(frame.file).into_owned(),
            line: frame.line,
            function: String::from_utf8_lossy(frame.function).into_owned(),
        };
        (stacks.into_iter().take(HOLDERS_KEPT))
            .map(|(Reverse((bytes, blocks)), stack)| Holder {
                stack: stack.iter().map(call_site).collect(),
                bytes,
                blocks,
            })
            .collect()
    }
}

/// The frames that best identify an allocation: the innermost Python frame, then its nearest
/// callers outside installed packages. Without such callers, the innermost Python frames are used,
/// and without Python frames, the innermost frames of any language.
fn identifying_frames<'a>(
    reader: &TreeReader<'a>,
    frames: DictField,
) -> Result<Vec<RawCallSite<'a>>, ShapeError> {
    let (mut user, mut python, mut any) = (Vec::new(), Vec::new(), Vec::new());
    reader.each(frames, |frame| {
        if user.len() == FRAMES_KEPT {
            return Ok(());
        }
        let [file, line, function] = reader.fields(frame, ["filename", "line", "name"])?;
        let [file, function] = [file, function].map(|field| reader.text(field).unwrap_or(b"?"));
        let frame = RawCallSite {
            file: &file[file.len().saturating_sub(MAX_NAME_BYTES)..],
            line: reader.number(line).filter(|&line| line > 0),
            function: &function[..function.len().min(MAX_NAME_BYTES)],
        };
        if any.len() < FRAMES_KEPT {
            any.push(frame);
        }
        if frame.is_python() && python.len() < FRAMES_KEPT {
            python.push(frame);
        }
        if frame.is_python() && (user.is_empty() || !frame.is_library()) {
            user.push(frame);
        }
        Ok(())
    })?;
    Ok(match user.len() {
        0 => any,
        1 => python,
        _ => user,
    })
}

//! The output of `--xml --save FILE`. This follows the documentation, not a real capture.

use std::time::Duration;

use super::classify::{fill_address_and_size, kind_of};
use crate::client::records::report::{MemoryErrorType, ThreadErrorType};
use crate::model::report::FindingKind;
use crate::parse::lines::scan;
use crate::parse::tools::builder::{ReportBuilder, Tool};
use crate::parse::tools::draft::{Draft, EntryKind};
use crate::parse::tools::xml::{XmlFormat, XmlFrame};

#[derive(Default)]
pub(in crate::parse::tools) struct ComputeXml {
    record: Option<RecordElement>,
}

#[derive(Default)]
struct RecordElement {
    kind: String,
    draft: Draft,
    /// The file lists host frames before device frames, but in the stack they come last.
    host_stack: Draft,
    is_in_host_stack: bool,
    is_in_what: bool,
    frame: Option<XmlFrame>,
    coordinates: Vec<u32>,
}

impl XmlFormat for ComputeXml {
    const TOOL: Tool = Tool::Compute;
    const ROOT: &str = "<ComputeSanitizerOutput";

    fn start(&mut self, name: &str, rank: Option<u32>, report: &mut ReportBuilder) {
        match (name, &mut self.record) {
            ("record", _) => {
                self.commit(report);
                self.record.insert(RecordElement::default()).draft.rank = rank;
            }
            ("what", Some(record)) => record.is_in_what = true,
            ("hostStack", Some(record)) => record.is_in_host_stack = true,
            ("where" | "frame", Some(record)) => record.frame = Some(XmlFrame::default()),
            ("source" | "destination", Some(record)) => record.draft.start_stack(),
            _ => {}
        }
    }

    fn end(&mut self, name: &str, text: &str, report: &mut ReportBuilder) {
        match &mut self.record {
            Some(record) if name != "record" => record.end(name, text),
            _ => self.commit(report),
        }
    }

    fn close(mut self, report: &mut ReportBuilder) -> Option<Duration> {
        self.commit(report);
        None
    }
}

impl ComputeXml {
    fn commit(&mut self, report: &mut ReportBuilder) {
        let Some(record) = self.record.take() else {
            return;
        };
        let mut draft = record.draft;
        if draft.description.is_empty() {
            if record.kind.is_empty() {
                return;
            }
            draft.describe(&record.kind);
        }
        for frame in record.host_stack.frames() {
            draft.push_frame(frame.clone());
        }
        draft.has_dropped_frames |= record.host_stack.has_dropped_frames;
        fill_address_and_size(&mut draft);
        let fallback = match record.kind.as_str() {
            // Without a location in the program, this is a message about the run.
            "Sanitizer" if draft.stacks.is_empty() => return report.fail(draft.heading()),
            "Api" => EntryKind::Finding(FindingKind::CudaApiError),
            "Analysis" | "Hazard" => EntryKind::Thread(ThreadErrorType::DataRace),
            "Initcheck" | "InitcheckApiError" => {
                EntryKind::Memory(MemoryErrorType::UninitializedRead)
            }
            "Leak" => EntryKind::Memory(MemoryErrorType::MemoryLeak),
            "Synccheck" => EntryKind::Finding(FindingKind::BarrierError),
            "UnusedMemory" => EntryKind::Finding(FindingKind::UnusedMemory),
            "StackOverflow" => EntryKind::Finding(FindingKind::StackOverflow),
            _ => EntryKind::Finding(FindingKind::Other),
        };
        report.add(kind_of(&draft).unwrap_or(fallback), draft);
    }
}

impl RecordElement {
    fn end(&mut self, name: &str, text: &str) {
        if let Some(frame) = self.frame.take_if(|_| matches!(name, "where" | "frame")) {
            return match self.is_in_host_stack {
                true => self.host_stack.push_frame(frame.finish()),
                false => self.draft.push_frame(frame.finish()),
            };
        }
        if let Some(frame) = &mut self.frame {
            return frame.set(name, text);
        }
        match name {
            "kind" if self.kind.is_empty() => self.kind = text.to_owned(),
            "what" => self.is_in_what = false,
            "hostStack" => self.is_in_host_stack = false,
            "text" => self.draft.describe(text),
            "size" | "accessSize" => self.draft.size = scan::hex_or_decimal(text),
            "address" => self.draft.address = scan::hex_or_decimal(text),
            "x" | "y" | "z" if self.coordinates.len() < 3 => {
                self.coordinates.extend(text.parse::<u32>())
            }
            "threadIdx" | "blockIdx" => {
                if let [x, y, z] = std::mem::take(&mut self.coordinates)[..] {
                    self.draft.describe(&format!("{name}: ({x},{y},{z})"));
                }
            }
            _ if self.is_in_what && !self.draft.description.contains(text) => {
                self.draft.describe(&format!("{name}: {text}"));
            }
            _ => {}
        }
    }
}

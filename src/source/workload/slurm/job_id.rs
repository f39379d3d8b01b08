//! The ways in which a Slurm job's id is written.

use crate::source::workload::cgroup_ids::is_sluid;

const MAX_BYTES: usize = 64;

/// Only ids of one form can be compared: ids of two forms may name the same job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IdForm {
    Number,
    Sluid,
    /// Such as an array task's `7301_4`, or another scheduler's `7301.server`.
    Other,
}

impl IdForm {
    pub fn of(id: &str) -> Self {
        if is_sluid(id) {
            Self::Sluid
        } else if id.bytes().all(|byte| byte.is_ascii_digit()) {
            Self::Number
        } else {
            Self::Other
        }
    }
}

/// One word with a digit in it, which rules out a heading and an unexpanded variable. A number is
/// spelled as in a cgroup's name.
pub(super) fn parse(text: &str) -> Option<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-+[]".contains(&byte);
    let is_word = text.len() <= MAX_BYTES && text.bytes().all(is_allowed);
    if !is_word || !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let id = match IdForm::of(text) {
        IdForm::Number => text.trim_start_matches('0'),
        _ => text,
    };
    (!id.is_empty()).then(|| id.to_owned())
}

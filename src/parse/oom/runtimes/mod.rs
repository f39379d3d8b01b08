//! The table of runtimes whose out-of-memory messages are recognised.

mod cuda;
mod cupy;
mod pytorch;
mod rmm;
mod slurm;
mod xla;

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::squeezed::{Squeezed, compile};
use super::wording::{Message, Runtime, Wording};
use crate::model::oom::Framework;

/// Where two openings match at the same place, the earlier one is used.
const RUNTIMES: &[Runtime] = &[
    pytorch::RUNTIME,
    xla::RUNTIME,
    cupy::RUNTIME,
    rmm::RUNTIME,
    cuda::RUNTIME,
    slurm::RUNTIME,
];

fn wordings() -> impl Iterator<Item = (&'static Runtime, &'static Wording)> {
    RUNTIMES.iter().flat_map(|runtime| {
        runtime
            .wordings
            .iter()
            .map(move |wording| (runtime, wording))
    })
}

/// Matches the first words of any message.
pub(super) static OPENINGS: LazyLock<Regex> = LazyLock::new(|| {
    let openings: Vec<_> = wordings().map(|(_, wording)| wording.opening).collect();
    compile(&openings.join("|"))
});

/// Reads the message at the start of `text`.
pub(super) fn read(text: &[u8]) -> Option<Message> {
    static ANCHORED: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        wordings()
            .map(|(_, wording)| compile(&format!("^(?:{})", wording.opening)))
            .collect()
    });
    let index = ANCHORED.iter().position(|opening| opening.is_match(text))?;
    let (runtime, wording) = wordings().nth(index)?;
    let mut message = (wording.read)(Squeezed(text))?;
    if let Message::Failure(figures) | Message::Statistics(figures) = &mut message {
        figures.framework = runtime.framework;
    }
    Some(message)
}

pub(super) fn framework_named(name: &str) -> Option<Framework> {
    let name = name.to_ascii_lowercase();
    RUNTIMES
        .iter()
        .find(|runtime| runtime.names.contains(&&*name))?
        .framework
}

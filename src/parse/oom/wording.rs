//! How a runtime's file describes its messages.

use super::squeezed::Squeezed;
use crate::model::oom::{FailedAllocation, Framework};

pub(super) struct Runtime {
    /// The values of a record's `framework` that mean this runtime.
    pub names: &'static [&'static str],
    /// Selects the advice. Without it, the advice is general.
    pub framework: Option<Framework>,
    pub wordings: &'static [Wording],
}

pub(super) struct Wording {
    /// A regular expression for the message's first words, in squeezed form.
    pub opening: &'static str,
    /// Reads the text from those words up to the next message. `None` if it is no such message.
    pub read: fn(Squeezed) -> Option<Message>,
}

pub(super) enum Message {
    Failure(FailedAllocation),
    /// More figures for the same runtime's previous failure.
    Statistics(FailedAllocation),
    SlurmKill,
}

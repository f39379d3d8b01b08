//! The refusal of one field's value.

use std::fmt::Display;

use crate::ingest::refusal::Refusal;

/// `rule` completes "FIELD is VALUE, but ...".
pub(super) fn invalid(
    field: impl Display,
    value: impl Display,
    rule: impl Display,
) -> Result<(), Refusal> {
    Err(Refusal::impossible(
        &field.to_string(),
        value,
        rule.to_string(),
    ))
}

//! Numbers that may be unknown.

use serde::{Deserialize, Deserializer};

/// serde_json writes NaN as `null`, but by default refuses to read `null` as a float.
pub(super) fn null_as_nan<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

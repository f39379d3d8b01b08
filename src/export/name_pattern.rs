//! A regular expression over whole family names.

use std::fmt;
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

#[derive(Debug, Clone)]
pub(crate) struct NamePattern {
    written: String,
    whole: Regex,
}

#[derive(Debug, thiserror::Error)]
#[error("not a regular expression: {0}")]
pub(crate) struct PatternError(String);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        self.whole.is_match(name.as_bytes())
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }
}

impl FromStr for NamePattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let written = text.trim().to_owned();
        // Compiled alone first, because `a)|(b` is valid once it is wrapped.
        compile(&written)?;
        let whole = compile(&format!("^(?:{written})$"))?;
        Ok(Self { written, whole })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.written)
    }
}

fn compile(pattern: &str) -> Result<Regex, PatternError> {
    let compiled = RegexBuilder::new(pattern).unicode(false).build();
    compiled.map_err(|error| {
        // The lines before the last repeat the expression.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default();
        PatternError(cause.trim_start_matches("error: ").to_owned())
    })
}

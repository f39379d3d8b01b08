//! Reading `OTEL_*` variables, whose values may be secrets.

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::model::text;

/// An invalid `OTEL_*` variable. The message is one line and names the variable.
#[derive(Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub(crate) struct OtlpConfigError {
    variable: String,
    problem: String,
}

/// Looks up environment variables. Tests supply their own function.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<OsString>);

/// A variable that is set and not blank.
#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

impl Variables<'_> {
    pub fn get(self, name: &str) -> Result<Option<Variable>, OtlpConfigError> {
        let Some(raw) = self.0(name) else {
            return Ok(None);
        };
        let variable = Variable {
            name: name.to_owned(),
            value: raw.to_string_lossy().trim().to_owned(),
        };
        match raw.to_str() {
            None => Err(variable.error("is not UTF-8")),
            Some(_) => Ok(Some(variable).filter(|variable| !variable.value.is_empty())),
        }
    }

    /// Reads an exporter setting. The signal's own variable overrides the shared one.
    pub fn exporter(
        self,
        signal: &str,
        setting: &str,
    ) -> Result<Option<Variable>, OtlpConfigError> {
        let signal = signal.to_uppercase();
        match self.get(&format!("OTEL_EXPORTER_OTLP_{signal}_{setting}"))? {
            None => self.get(&format!("OTEL_EXPORTER_OTLP_{setting}")),
            own => Ok(own),
        }
    }
}

impl Variable {
    pub fn error(&self, problem: impl Display) -> OtlpConfigError {
        OtlpConfigError {
            variable: self.name.clone(),
            problem: text::one_line(&problem.to_string(), 400),
        }
    }

    /// The pairs of `key=value,key=value`, with the values percent-decoded.
    pub fn pairs(&self) -> Result<Vec<(&str, Vec<u8>)>, OtlpConfigError> {
        let entries = self.value.split(',').zip(1..);
        entries
            .filter(|(entry, _)| !entry.trim().is_empty())
            .map(|(entry, position)| match entry.split_once('=') {
                Some((key, value)) if !key.trim().is_empty() => {
                    Ok((key.trim(), percent_decode_str(value.trim()).collect()))
                }
                _ => Err(self.error(format!("entry {position} is not key=value"))),
            })
            .collect()
    }
}

/// The first of `choices` is the default. Letter case does not matter.
pub(super) fn choice<T: Copy>(
    variable: Option<Variable>,
    choices: &[(&str, T)],
) -> Result<T, OtlpConfigError> {
    let Some(variable) = variable else {
        return Ok(choices[0].1);
    };
    let found = choices
        .iter()
        .find(|(name, _)| variable.value.eq_ignore_ascii_case(name));
    found.map(|&(_, chosen)| chosen).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        variable.error(format!(
            "{:?} is not supported; use {}",
            variable.value,
            names.join(" or ")
        ))
    })
}

pub(super) fn flag(variable: Option<Variable>) -> Result<bool, OtlpConfigError> {
    choice(variable, &[("false", false), ("true", true)])
}

pub(super) fn milliseconds(
    variable: Option<Variable>,
    default: u32,
) -> Result<Duration, OtlpConfigError> {
    let Some(variable) = variable else {
        return Ok(Duration::from_millis(default.into()));
    };
    match variable.value.parse::<u32>() {
        Ok(count @ 1..) => Ok(Duration::from_millis(count.into())),
        _ => Err(variable.error(format!(
            "{:?} is not a number of milliseconds from 1 to {}",
            variable.value,
            u32::MAX
        ))),
    }
}

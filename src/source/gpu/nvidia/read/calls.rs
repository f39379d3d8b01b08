//! Makes the calls to one GPU, and remembers which readings are missing and why.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nvml_wrapper::Device;

use super::plausible;
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};
use crate::source::gpu::nvidia::protocol::{DriverError, MissingReason};
use crate::source::gpu::scale::Scale;

/// A reading's name in `doctor`, and its key in the list of missing readings.
pub(super) type ReadingName = &'static str;

/// A field's name, and its id in the bindings.
pub(super) type NvmlField = (ReadingName, u32);

const FIELDS: ReadingName = "field values";

#[derive(Default)]
pub struct Calls {
    /// How many values were dropped since the caller last reset this count.
    pub implausible: u64,
    missing: BTreeMap<ReadingName, MissingReason>,
    /// The value of `missing` that the agent was last sent.
    reported_missing: Option<BTreeMap<ReadingName, MissingReason>>,
    round: Round,
}

#[derive(Default)]
struct Round {
    answered: bool,
    first_error: Option<DriverError>,
    /// The GPU is lost or needs a reset, so this round makes no more calls.
    fatal: Option<DriverError>,
}

impl Calls {
    pub fn begin_round(&mut self) {
        self.round = Round::default();
    }

    /// An error if the GPU is lost, or has failed every call of this round.
    pub fn check_round(&self) -> Result<(), DriverError> {
        match (&self.round.fatal, &self.round.first_error) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(error)) if !self.round.answered => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Retries unsupported and forbidden calls in the next round.
    pub fn retry_all(&mut self) {
        self.missing.clear();
    }

    /// The missing readings, unless they are the same as at the previous call.
    pub fn missing_if_changed(&mut self) -> Option<Vec<(String, MissingReason)>> {
        if self.reported_missing.as_ref() == Some(&self.missing) {
            return None;
        }
        self.reported_missing = Some(self.missing.clone());
        let missing = self.missing.clone().into_iter();
        Some(missing.map(|(name, why)| (name.into(), why)).collect())
    }

    pub(super) fn mark_unsupported(&mut self, name: ReadingName) {
        self.missing.insert(name, MissingReason::Unsupported);
    }

    pub fn is_unsupported(&self, name: ReadingName) -> bool {
        self.missing.get(name) == Some(&MissingReason::Unsupported)
    }

    /// Whether the field's latest read returned no value although the GPU may support it.
    pub(super) fn field_failed<T>(&self, (name, _): NvmlField, value: Option<T>) -> bool {
        value.is_none() && !self.is_unsupported(name) && !self.is_unsupported(FIELDS)
    }

    /// Makes the call, unless it is known to be unsupported or forbidden.
    pub fn query<T>(
        &mut self,
        name: ReadingName,
        call: impl FnOnce() -> NvmlResult<T>,
    ) -> Option<T> {
        if self.should_skip(name) {
            return None;
        }
        self.query_always(name, call)
    }

    /// Makes the call even if it failed before. For a name that covers several links or instances.
    pub(super) fn query_always<T>(
        &mut self,
        name: ReadingName,
        call: impl FnOnce() -> NvmlResult<T>,
    ) -> Option<T> {
        if self.round.fatal.is_some() {
            return None;
        }
        let answer = call();
        self.round.answered |= answer.is_ok();
        self.record(name, answer)
    }

    /// Queries a number, and converts it to base units.
    pub(super) fn measure<T: Into<f64>>(
        &mut self,
        name: ReadingName,
        scale: &Scale,
        call: impl FnOnce() -> NvmlResult<T>,
    ) -> Option<f64> {
        let value = self.query(name, call)?;
        self.check(name, scale.convert(value.into()))
    }

    /// Queries an integer that is plausible only in `range`.
    pub(super) fn within(
        &mut self,
        name: ReadingName,
        range: RangeInclusive<u32>,
        call: impl FnOnce() -> NvmlResult<u32>,
    ) -> Option<u32> {
        let value = self.query(name, call)?;
        self.check(name, range.contains(&value).then_some(value))
    }

    /// Returns the result of a plausibility check, and counts a failed check.
    pub(super) fn check<T>(&mut self, name: ReadingName, plausible: Option<T>) -> Option<T> {
        if plausible.is_none() {
            self.implausible += 1;
            self.missing.insert(name, MissingReason::Implausible);
        }
        plausible
    }

    /// Reads several fields in one call. `convert` returns `None` for an implausible value.
    pub(super) fn fields<T, const N: usize>(
        &mut self,
        device: &Device,
        scope: u32,
        fields: [NvmlField; N],
        convert: impl Fn(i128) -> Option<T>,
    ) -> [Option<T>; N] {
        let wanted = fields.map(|(name, id)| (!self.should_skip(name)).then_some((name, id)));
        let ids = wanted.iter().flatten().map(|&(_, id)| (id, scope));
        let answers = (wanted.iter().any(Option::is_some))
            .then(|| self.query(FIELDS, || ffi::fields::read(device, ids)));
        let mut answers = answers.flatten().into_iter().flatten();
        wanted.map(|field| {
            let (name, _) = field?;
            let value = self.record(name, answers.next()?)?;
            self.check(name, convert(value))
        })
    }

    pub(super) fn counts<const N: usize>(
        &mut self,
        device: &Device,
        fields: [NvmlField; N],
    ) -> [Option<u64>; N] {
        self.fields(device, 0, fields, plausible::count)
    }

    pub(super) fn measures<const N: usize>(
        &mut self,
        device: &Device,
        scale: &Scale,
        fields: [NvmlField; N],
    ) -> [Option<f64>; N] {
        self.fields(device, 0, fields, |value| scale.convert(value as f64))
    }

    fn should_skip(&self, name: ReadingName) -> bool {
        matches!(
            self.missing.get(name),
            Some(MissingReason::Unsupported | MissingReason::Failed(DriverError::NoPermission))
        )
    }

    fn record<T>(&mut self, name: ReadingName, answer: NvmlResult<T>) -> Option<T> {
        let reason = match answer {
            Ok(value) => {
                self.missing.remove(name);
                return Some(value);
            }
            Err(error) if ffi::is_unsupported(&error) => MissingReason::Unsupported,
            Err(error) => {
                let error = DriverError::from(error);
                if matches!(error, DriverError::Lost | DriverError::ResetRequired) {
                    self.round.fatal = Some(error.clone());
                }
                self.round.first_error.get_or_insert_with(|| error.clone());
                MissingReason::Failed(error)
            }
        };
        self.missing.insert(name, reason);
        None
    }
}

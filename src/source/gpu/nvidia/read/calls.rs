//! Makes the calls of one job, and notes which readings are missing and why.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use nvml_wrapper::Device;

use super::plausible;
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};
use crate::source::gpu::nvidia::protocol::{DriverError, MissingReason};
use crate::source::gpu::nvidia::schedule::FollowUp;
use crate::source::gpu::scale::Scale;

/// A reading's name in `doctor`, and its key in the list of missing readings.
pub(super) type ReadingName = &'static str;

/// A field's name, and its id in the bindings.
pub(super) type NvmlField = (ReadingName, u32);

const FIELDS: ReadingName = "field values";

pub type MissingReadings = BTreeMap<ReadingName, MissingReason>;

pub struct Calls<'a> {
    /// It starts as the job's previous run left it. What is unsupported or forbidden is not asked for.
    pub missing: MissingReadings,
    /// How many values were dropped.
    pub implausible: u64,
    pub follow_up: Option<FollowUp>,
    /// The GPU is lost, so the job makes no more calls.
    pub is_lost: bool,
    /// Set while this job overlaps with a stuck one, which can make any reading seem unsupported. It
    /// has those that were missing before.
    pub missing_before_overlap: Option<MissingReadings>,
    has_value: bool,
    /// Is told when each call returns, and whether it gave a value or "not supported".
    observer: &'a dyn Fn(bool),
}

impl<'a> Calls<'a> {
    pub fn new(missing: MissingReadings, observer: &'a dyn Fn(bool)) -> Self {
        Self {
            missing,
            implausible: 0,
            follow_up: None,
            is_lost: false,
            missing_before_overlap: None,
            has_value: false,
            observer,
        }
    }

    /// Whether everything that the job asked for is unsupported or forbidden.
    pub fn is_futile(&self) -> bool {
        let mut names = self.missing.keys();
        !self.has_value && !self.missing.is_empty() && names.all(|name| self.should_skip(name))
    }

    /// Makes a call whose result the caller deals with.
    pub fn observe<T>(&self, call: impl FnOnce() -> NvmlResult<T>) -> NvmlResult<T> {
        let answer = call();
        (self.observer)(answer.as_ref().err().is_none_or(ffi::is_unsupported));
        answer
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
        if self.is_lost {
            return None;
        }
        let answer = self.observe(call);
        self.note(name, answer)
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
        for (name, _) in fields.iter().filter(|(_, id)| !ffi::fields::exists(*id)) {
            self.mark_unsupported(name);
        }
        let wanted = fields.map(|(name, id)| (!self.should_skip(name)).then_some((name, id)));
        let ids = wanted.iter().flatten().map(|&(_, id)| (id, scope));
        let answers = (wanted.iter().any(Option::is_some))
            .then(|| self.query(FIELDS, || ffi::fields::read(device, ids)));
        let mut answers = answers.flatten().into_iter().flatten();
        wanted.map(|field| {
            let (name, _) = field?;
            let value = self.note(name, answers.next()?)?;
            self.check(name, convert(value))
        })
    }

    /// Reads the same fields of each link in one call. A field counts as missing if no link has it.
    pub(super) fn fields_by_link<const N: usize>(
        &mut self,
        device: &Device,
        link_count: u32,
        fields: [NvmlField; N],
    ) -> Vec<[Option<u64>; N]> {
        let mut links = vec![[None; N]; link_count as usize];
        let wanted = (0..N).filter(|&position| !self.should_skip(fields[position].0));
        let wanted: Vec<_> = wanted.collect();
        if wanted.is_empty() || links.is_empty() {
            return links;
        }
        let of_every_link = |&at: &usize| (0..link_count).map(move |link| (fields[at].1, link));
        let ids = wanted.iter().flat_map(of_every_link);
        let answers = self.query(FIELDS, || ffi::fields::read(device, ids));
        let mut answers = answers.into_iter().flatten();
        for &position in &wanted {
            let (name, _) = fields[position];
            for (link, answer) in links.iter_mut().zip(&mut answers) {
                let value = self.note(name, answer);
                link[position] = value.and_then(|it| self.check(name, plausible::count(it)));
            }
            if links.iter().any(|link| link[position].is_some()) {
                self.missing.remove(name);
            }
        }
        links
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

    /// Notes why there is no value, if there is none.
    pub(super) fn note<T>(&mut self, name: ReadingName, answer: NvmlResult<T>) -> Option<T> {
        let reason = match answer {
            Ok(value) => {
                self.missing.remove(name);
                self.has_value |= name != FIELDS;
                return Some(value);
            }
            Err(error) if ffi::is_unsupported(&error) => match &self.missing_before_overlap {
                Some(before) if before.get(name) != Some(&MissingReason::Unsupported) => {
                    MissingReason::Unanswered
                }
                _ => MissingReason::Unsupported,
            },
            Err(error) => {
                let error = DriverError::from(error);
                self.is_lost |= error == DriverError::Lost;
                MissingReason::Failed(error)
            }
        };
        self.missing.insert(name, reason);
        None
    }
}

//! An event, which is exported as an OTLP log record or as a line of JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::gpu::GpuId;
use super::oom::Verdict;
use super::text;
use super::workload::Workload;

const MAX_BODY_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub(crate) enum EventName {
    #[strum(serialize = "vramscope.debug.report")]
    DebugReport,
    #[strum(serialize = "vramscope.debug.memory_error")]
    DebugMemoryError,
    #[strum(serialize = "vramscope.debug.thread_error")]
    DebugThreadError,
    #[strum(serialize = "vramscope.debug.stack_trace")]
    DebugStackTrace,
    #[strum(serialize = "vramscope.debug.breakpoint_hit")]
    DebugBreakpointHit,
    #[strum(serialize = "vramscope.debug.finding")]
    DebugFinding,
    #[strum(serialize = "vramscope.gpu.xid")]
    GpuXid,
    #[strum(serialize = "vramscope.gpu.driver_failure")]
    GpuDriverFailure,
    #[strum(serialize = "vramscope.nvswitch.sxid")]
    NvswitchSxid,
    #[strum(serialize = "vramscope.gpu.state")]
    GpuState,
    #[strum(serialize = "vramscope.source.state")]
    SourceState,
    #[strum(serialize = "vramscope.health.change")]
    HealthChange,
    #[strum(serialize = "vramscope.host.oom_kill")]
    HostOomKill,
    #[strum(serialize = "vramscope.pool.oom")]
    PoolOom,
    #[strum(serialize = "vramscope.job.exit")]
    JobExit,
    #[strum(serialize = "vramscope.workload.end")]
    WorkloadEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Severity {
    Info,
    Warn,
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Value>),
}

macro_rules! value_from {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

value_from! {
    bool => Value::Bool,
    i64 => Value::Int,
    i32 => |number| Value::Int(i64::from(number)),
    u32 => |number| Value::Int(i64::from(number)),
    // OTLP has no unsigned integer.
    u64 => |number: u64| i64::try_from(number).map_or_else(|_| number.to_string().into(), Value::Int),
    usize => |number| Value::from(number as u64),
    f64 => Value::Float,
    String => Value::Text,
    &GpuId => |id: &GpuId| Value::Text(id.to_string()),
    &str => |text: &str| Value::Text(text.to_owned()),
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// An event has no `log.record.uid` yet. It gets one when it is queued for export.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Event {
    pub name: EventName,
    /// When the event happened.
    pub time: DateTime<Utc>,
    pub severity: Severity,
    /// One line for people.
    pub body: String,
    pub attributes: Vec<(&'static str, Value)>,
}

impl Event {
    pub fn new(name: EventName, time: DateTime<Utc>, severity: Severity, body: &str) -> Self {
        Self {
            name,
            time,
            severity,
            body: text::one_line(body, MAX_BODY_BYTES),
            attributes: Vec::new(),
        }
    }

    /// Adds an attribute, unless its value is a number that is not finite.
    pub fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Float(number) if !number.is_finite() => {}
            value => self.attributes.push((key, value)),
        }
        self
    }

    pub fn with_known(self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    pub fn with_all<V: Into<Value>>(
        self,
        attributes: impl IntoIterator<Item = (&'static str, V)>,
    ) -> Self {
        let add = |event: Self, (key, value)| event.with(key, value);
        attributes.into_iter().fold(self, add)
    }
}

/// An event with its uid. As JSON it is a line of standard output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventRecord {
    pub event_name: Cow<'static, str>,
    pub time: DateTime<Utc>,
    pub severity: Severity,
    pub body: String,
    pub attributes: BTreeMap<Cow<'static, str>, Value>,
}

impl EventRecord {
    pub fn text(&self, attribute: &str) -> Option<&str> {
        match self.attributes.get(attribute)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn integer(&self, attribute: &str) -> Option<i64> {
        match self.attributes.get(attribute)? {
            Value::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub fn float(&self, attribute: &str) -> Option<f64> {
        match self.attributes.get(attribute)? {
            Value::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn workload(&self) -> Workload {
        let text = |attribute| self.text(attribute).map(str::to_owned);
        Workload {
            namespace: text("k8s.namespace.name"),
            pod: text("k8s.pod.name"),
            container: text("k8s.container.name"),
            container_id: text("container.id"),
            slurm_job_id: text("slurm.job.id"),
        }
    }
}

/// An event in short, for a list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventSummary {
    pub time: DateTime<Utc>,
    /// Such as `vramscope.gpu.xid`.
    pub name: String,
    pub severity: Severity,
    /// One line, without control characters.
    pub summary: String,
    pub hw_id: Option<GpuId>,
    pub workload: Workload,
    pub verdict: Option<Verdict>,
}

impl EventSummary {
    /// The summary is the record's body, so it is no more public than the record.
    pub fn of(record: &EventRecord) -> Self {
        Self {
            time: record.time,
            name: record.event_name.to_string(),
            severity: record.severity,
            summary: text::one_line(&record.body, 2 * MAX_BODY_BYTES),
            hw_id: record.text("hw.id").map(|id| id.to_owned().into()),
            workload: record.workload(),
            verdict: (record.text("vramscope.verdict")).map(|name| name.to_owned().into()),
        }
    }
}

//! Sending records as OTLP logs.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use opentelemetry::logs::{self, AnyValue, LogRecord, Logger, LoggerProvider};
use opentelemetry_otlp::LogExporter;
use opentelemetry_sdk::logs::{
    LogBatch, LogExporter as _, SdkLogRecord, SdkLogger, SdkLoggerProvider,
};
use tokio::time::Instant;

use super::config::{Destination, OtlpConfig};
use super::record::EventRecord;
use super::resource::instrumentation_scope;
use super::response::ExportResult;
use super::transport::Transport;
use super::{retry, thread};
use crate::model::event::{Event, Severity, Value};
use crate::sync::Lock;

/// A request is full at this many bytes of records as JSON. With one more record of the largest
/// size it is still under the 1 MiB that proxies often allow.
pub(crate) const REQUEST_BYTES: usize = 256 << 10;

/// How long `send_now` retries one request.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct LogSender {
    transport: Arc<Transport>,
    exporter: LogExporter,
    /// Used only to create records. The SDK's processors are bypassed, since they drop records.
    logger: SdkLogger,
}

impl LogSender {
    /// `None` if logs have no endpoint.
    pub fn new(config: &OtlpConfig) -> io::Result<Option<Self>> {
        let Some(to) = &config.logs else {
            return Ok(None);
        };
        let transport = Transport::new(to);
        let builder = transport.attach(LogExporter::builder().with_http());
        let mut exporter = builder.build().map_err(io::Error::other)?;
        exporter.set_resource(&to.resource);
        let logger = SdkLoggerProvider::builder()
            .build()
            .logger_with_scope(instrumentation_scope());
        Ok(Some(Self {
            transport,
            exporter,
            logger,
        }))
    }

    /// Sends one request, and logs a failure.
    pub async fn send(&self, records: impl Iterator<Item = &EventRecord>) -> ExportResult {
        let result = self.send_without_logging(records).await;
        self.transport.log(&result);
        result
    }

    async fn send_without_logging(
        &self,
        records: impl Iterator<Item = &EventRecord>,
    ) -> ExportResult {
        let scope = instrumentation_scope();
        let records: Vec<_> = records.map(|record| self.convert(record)).collect();
        let scoped: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
        self.transport
            .result_of(self.exporter.export(LogBatch::new(&scoped)))
            .await
    }

    fn convert(&self, record: &EventRecord) -> SdkLogRecord {
        let mut log = self.logger.create_log_record();
        log.set_event_name(intern(&record.event_name));
        // A time that OTLP cannot represent is left out.
        if record.time.timestamp_nanos_opt() > Some(0) {
            log.set_timestamp(record.time.into());
        }
        log.set_observed_timestamp(SystemTime::now());
        let severity = match record.severity {
            Severity::Info => logs::Severity::Info,
            Severity::Warn => logs::Severity::Warn,
            Severity::Error => logs::Severity::Error,
        };
        log.set_severity_number(severity);
        log.set_severity_text(severity.name());
        log.set_body(record.body.clone().into());
        for (key, value) in &record.attributes {
            log.add_attribute(key.clone(), to_any_value(value));
        }
        log
    }
}

fn to_any_value(value: &Value) -> AnyValue {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.clone().into(),
        Value::List(items) => items.iter().map(to_any_value).collect(),
    }
}

/// The SDK needs a static event name. The leak is small, since there are few distinct names.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.locked();
    names.get(name).copied().unwrap_or_else(|| {
        let name = &*name.to_owned().leak();
        names.insert(name);
        name
    })
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DirectSendError {
    #[error("no OTLP endpoint is set for logs")]
    NoEndpoint,
    #[error("cannot set up OTLP: {0}")]
    Setup(#[from] io::Error),
    #[error("{0}")]
    Undelivered(String),
}

/// Sends without a spool. Blocks until the receiver has the events or a few retries have failed.
pub(crate) fn send_now(config: &OtlpConfig, events: Vec<Event>) -> Result<(), DirectSendError> {
    let (Some(to), Some(sender)) = (&config.logs, LogSender::new(config)?) else {
        return Err(DirectSendError::NoEndpoint);
    };
    let runtime = thread::runtime()?;
    let result = runtime.block_on(send_all(&sender, to, events));
    // Do not wait for a name lookup that hangs.
    runtime.shutdown_background();
    result.map_err(DirectSendError::Undelivered)
}

/// The error is a sentence that says how many events arrived.
async fn send_all(sender: &LogSender, to: &Destination, events: Vec<Event>) -> Result<(), String> {
    let total = events.len();
    let mut records = events.into_iter().map(EventRecord::from);
    let mut sent = 0;
    let mut rejected = 0_u64;
    let mut message = String::new();
    while sent < total {
        let request = take_request(&mut records);
        let send = async || sender.send_without_logging(request.iter()).await;
        let result = retry::with_retries(Instant::now() + RETRY_TIMEOUT, send).await;
        let accepted = result.map_err(|failure| {
            format!("cannot send to {to}: {failure} ({sent} of {total} events were sent)")
        })?;
        if accepted.rejected > 0 {
            rejected = rejected.saturating_add(accepted.rejected);
            message = accepted.message;
        }
        sent += request.len();
    }
    match rejected {
        0 => Ok(()),
        _ => Err(format!(
            "{to} rejected {rejected} of {total} events: {message}"
        )),
    }
}

fn take_request(records: &mut impl Iterator<Item = EventRecord>) -> Vec<EventRecord> {
    let mut request = Vec::new();
    let mut lines = Vec::new();
    while lines.len() < REQUEST_BYTES
        && let Some(record) = records.next()
    {
        record.write_line(&mut lines);
        request.push(record);
    }
    request
}

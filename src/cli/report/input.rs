//! Reads the reports in one file, which is either JSON or a tool's log.

use std::fs::{self, File};
use std::io::{self, BufRead, Cursor, Read};
use std::path::{Path, PathBuf};

use chrono::Utc;
use memchr::memmem;

use crate::ingest::validate;
use crate::ingest::validate::report::MAX_EVENTS_PER_REQUEST;
use crate::ingest::{self, MAX_BODY_BYTES, MaxValues, Refusal};
use crate::model::report::DetailedReport;
use crate::parse::{lines, tools};

pub(super) const STANDARD_INPUT: &str = "-";
/// JSON is distinguished from a log by this many bytes at the start.
const START_BYTES: usize = 4096;
/// Higher than the limits for a request, since a file may be sent in several requests.
const MAX_VALUES: MaxValues = MaxValues {
    in_all: 2_000_000,
    containers: 600_000,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReportFileError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is empty; sanitizers write to standard error, and print nothing on a clean run")]
    Empty,
    #[error(
        "it is neither a JSON report nor the output of compute-sanitizer, ASan, LSan, MSan, TSan, \
         UBSan, valgrind or gdb"
    )]
    Unrecognised,
    #[error("not a debugging report: {0}")]
    Json(Refusal),
    #[error("it holds no reports")]
    NoReports,
    #[error("JSON reports may take at most {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    TooManyValues(Refusal),
    #[error("a report has {0} entries, and the limit is {max}", max = MAX_EVENTS_PER_REQUEST - 1)]
    TooManyEntries(usize),
    #[error("{0}")]
    Invalid(#[from] Refusal),
}

pub(super) fn read(
    path: &Path,
    session_id: Option<&str>,
) -> Result<Vec<DetailedReport>, ReportFileError> {
    let is_file = path != Path::new(STANDARD_INPUT);
    let mut input = match is_file {
        true => lines::decoded(File::open(path)?)?,
        false => lines::decoded(io::stdin().lock())?,
    };
    let mut start = Vec::new();
    read_up_to(START_BYTES, &mut input, &mut start)?;
    if start.len() < START_BYTES && start.trim_ascii().is_empty() {
        return Err(ReportFileError::Empty);
    }
    let mut error_if_no_tool = ReportFileError::Unrecognised;
    if starts_like_json(&start) {
        read_up_to(MAX_BODY_BYTES + 1, &mut input, &mut start)?;
        match json_reports(&start, session_id) {
            Ok(reports) => return Ok(reports),
            // This is a damaged report. Do not parse it as a log, even if it quotes a tool.
            Err(error) if memmem::find(&start, b"\"memory_errors\"").is_some() => {
                return Err(error);
            }
            // A program that logs in JSON may have a tool's output further on.
            Err(ReportFileError::TooLarge | ReportFileError::TooManyValues(_)) => {}
            Err(error) => error_if_no_tool = error,
        }
    }
    let session_id = session_id.map_or_else(new_session_id, str::to_owned);
    let mut reports = tools::read_log(Cursor::new(start).chain(input), &session_id)?;
    if reports.is_empty() {
        return Err(error_if_no_tool);
    }
    let raw_data_path = is_file.then(|| permanent_path(path)).flatten();
    for report in &mut reports {
        report.report.raw_data_path.clone_from(&raw_data_path);
    }
    Ok(reports)
}

fn read_up_to(total: usize, input: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<()> {
    let missing = total.saturating_sub(bytes.len());
    bytes.reserve_exact(missing);
    input.take(missing as u64).read_to_end(bytes).map(drop)
}

/// False for a line prefix such as `[rank3]:`, and for Docker's JSON log format.
fn starts_like_json(start: &[u8]) -> bool {
    if start.starts_with(b"{\"log\":") {
        return false;
    }
    let mut non_space = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (non_space.next(), non_space.next()),
        (Some(b'{'), _) | (Some(b'['), Some(b'{' | b']') | None)
    )
}

fn json_reports(
    json: &[u8],
    session_id: Option<&str>,
) -> Result<Vec<DetailedReport>, ReportFileError> {
    if json.len() > MAX_BODY_BYTES {
        return Err(ReportFileError::TooLarge);
    }
    MAX_VALUES
        .check(json)
        .map_err(ReportFileError::TooManyValues)?;
    let mut reports: Vec<DetailedReport> = ingest::records(json).map_err(ReportFileError::Json)?;
    for report in &mut reports {
        if let Some(id) = session_id {
            id.clone_into(&mut report.report.session_id);
        }
        if report.event_count() > MAX_EVENTS_PER_REQUEST {
            return Err(ReportFileError::TooManyEntries(report.event_count() - 1));
        }
        validate::report::check(report)?;
    }
    if reports.is_empty() {
        return Err(ReportFileError::NoReports);
    }
    Ok(reports)
}

fn new_session_id() -> String {
    format!("log_{}_{:08x}", Utc::now().timestamp(), fastrand::u32(..))
}

/// The log's absolute path, or `None` for a pipe.
fn permanent_path(path: &Path) -> Option<PathBuf> {
    let path = fs::canonicalize(path).ok().filter(|path| path.is_file())?;
    // A path that is not UTF-8 cannot be written as JSON.
    Some(path.to_string_lossy().into_owned().into())
}

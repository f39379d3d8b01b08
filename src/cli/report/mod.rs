//! `vramscope report`.

mod input;
mod send;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::input::STANDARD_INPUT;
use self::send::{DeliveryError, json_line};
use super::failure::Failure;
use super::flags::ClientFlags;
use super::output::print;
use crate::events::report::summary;
use crate::ingest::validate::report::MAX_SESSION_ID_BYTES;
use crate::model::report::DetailedReport;
use crate::model::text;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Logs of compute-sanitizer, ASan, LSan, MSan, TSan, UBSan, valgrind or gdb, or JSON reports [default: -, standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write each report as one line of JSON instead of sending it
    #[arg(long, env = "VRAMSCOPE_PRINT", value_parser = clap::builder::FalseyValueParser::new())]
    print: bool,
    /// The name of the run [default: a JSON report's own, else a new one for each log]
    #[arg(long, env = "VRAMSCOPE_SESSION_ID", value_name = "ID")]
    session_id: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
}

pub(super) fn run(mut args: Args) -> Result<ExitCode, Failure> {
    let session_id = args.session_id.as_deref().filter(|id| !id.is_empty());
    if session_id.is_some_and(|id| id.len() > MAX_SESSION_ID_BYTES) {
        return Err(Failure::usage(format_args!(
            "--session-id may have at most {MAX_SESSION_ID_BYTES} bytes"
        )));
    }
    if args.files.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Failure::usage(
                "name a file, or pipe a tool's output in (see --help)",
            ));
        }
        args.files.push(STANDARD_INPUT.into());
    }
    let client = args.client.client();
    let mut status = ExitCode::SUCCESS;
    // After a bad file, the remaining files are still read and sent.
    for path in &args.files {
        let name = name_of(path);
        let outcome = match input::read(path, session_id) {
            Err(error) => Err(error.to_string()),
            Ok(reports) if args.print => Ok(print_json(&reports)?),
            Ok(reports) => match send::send(&client, &reports) {
                Ok(receiver) => Ok(print_summaries(&name, &reports, receiver)?),
                Err(DeliveryError::Agent(error)) if error.is_bad_record() => Err(error.to_string()),
                Err(DeliveryError::BadConfiguration(cause)) => return Err(Failure::Usage(cause)),
                Err(error) => return Err(Failure::failed(format!("cannot send {name}: {error}"))),
            },
        };
        if let Err(cause) = outcome {
            let cause = text::one_line(&cause, 2048);
            let _ = writeln!(io::stderr(), "error: {name}: {cause}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn name_of(path: &Path) -> String {
    match path == Path::new(STANDARD_INPUT) {
        true => "standard input".to_owned(),
        false => text::one_line(&path.to_string_lossy(), 1024),
    }
}

fn print_json(reports: &[DetailedReport]) -> Result<(), Failure> {
    for report in reports {
        print(json_line(report).map_err(Failure::failed)?)?;
    }
    Ok(())
}

fn print_summaries(name: &str, reports: &[DetailedReport], receiver: &str) -> Result<(), Failure> {
    let line = |report| format!("{name}: {}; sent to {receiver}\n", summary(report));
    print(reports.iter().map(line).collect::<String>())
}

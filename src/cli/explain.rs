//! `vramscope explain`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::failure::Failure;
use super::output;
use crate::diagnose::job::in_input;
use crate::diagnose::oom::request::{Question, try_request};
use crate::diagnose::oom::totals;
use crate::model::oom::{DeviceTotals, Evidence, MAX_BYTES, Verdict};
use crate::model::text;
use crate::parse::snapshot::{self, InputError, MAX_INPUT_BYTES};
use crate::view;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A PyTorch memory snapshot (pickle or JSON) or a job's log; - is standard input
    file: PathBuf,
    /// Print the verdict and each device's totals as JSON
    #[arg(long, env = "VRAMSCOPE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    /// Ask whether an allocation of this size would fit, such as 2GiB, 2GB or 1048576
    #[arg(long, env = "VRAMSCOPE_REQUEST", value_name = "SIZE", value_parser = size)]
    request: Option<u64>,
    /// The stream that --request is for [default: the one that failed, else the default stream]
    #[arg(
        long,
        env = "VRAMSCOPE_STREAM",
        value_name = "ID",
        requires = "request"
    )]
    stream: Option<u64>,
    /// Look at this device only [default: the one that failed, else the fullest]
    #[arg(long, env = "VRAMSCOPE_DEVICE", value_name = "INDEX")]
    device: Option<i32>,
    /// The device's size, for an input that does not say, as no snapshot does
    #[arg(long, env = "VRAMSCOPE_DEVICE_MEMORY", value_name = "SIZE", value_parser = size)]
    device_memory: Option<u64>,
}

#[derive(Serialize)]
struct Json<'a> {
    verdict: Verdict,
    summary: &'a str,
    advice: &'a str,
    devices: Vec<DeviceTotals>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Failure> {
    let mut evidence = read(&args.file)?;
    if let Some(device) = args.device {
        keep_only(&mut evidence, device)?;
    }
    if let Some(total) = args.device_memory {
        supply_device_size(&mut evidence, total)?;
    }
    let explanation = match args.request {
        None => view::input::explain(&in_input(&evidence), &evidence),
        Some(request) => {
            let question = Question {
                request,
                stream: args.stream,
                device_total: args.device_memory,
            };
            view::request::explain(&try_request(&evidence, question))
        }
    };
    if args.json {
        let json = Json {
            verdict: explanation.verdict,
            summary: &explanation.summary,
            advice: &explanation.advice,
            devices: totals(&evidence),
        };
        output::print(serde_json::to_string(&json).map_err(Failure::failed)? + "\n")?;
    } else {
        let terminal = output::terminal(&io::stdout());
        output::print(view::terminal::render(
            &explanation,
            &evidence.maps,
            terminal,
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if (1..=MAX_BYTES).contains(&size.as_u64()) => Ok(size.as_u64()),
        Ok(_) => Err("a size is from 1 byte to 1 EiB".to_owned()),
        Err(_) => Err("expected a size such as 2GiB, 2GB, 512MiB or 1048576".to_owned()),
    }
}

fn read(path: &Path) -> Result<Evidence, Failure> {
    if path == Path::new("-") {
        return snapshot::read(io::stdin().lock())
            .map_err(|error| Failure::failed(format_args!("standard input {error}")));
    }
    let read_file = || {
        let file = File::open(path)?;
        if file.metadata()?.len() > MAX_INPUT_BYTES {
            return Err(InputError::TooLarge);
        }
        snapshot::read(file)
    };
    read_file().map_err(|error| Failure::failed(format_args!("{} {error}", path.display())))
}

fn keep_only(evidence: &mut Evidence, device: i32) -> Result<(), Failure> {
    let known = totals(evidence)
        .into_iter()
        .filter_map(|totals| totals.device);
    let known: Vec<_> = known.map(|device| device.to_string()).collect();
    evidence.maps.retain(|map| map.device == Some(device));
    evidence
        .failures
        .retain(|failure| failure.device == Some(device));
    match (
        evidence.maps.is_empty() && evidence.failures.is_empty(),
        known.is_empty(),
    ) {
        (false, _) => Ok(()),
        (true, true) => Err(Failure::usage("--device: the input names no device")),
        (true, false) => Err(Failure::usage(format_args!(
            "--device: the input has no device {device}, only {}",
            known.join(", ")
        ))),
    }
}

fn supply_device_size(evidence: &mut Evidence, total: u64) -> Result<(), Failure> {
    let reserved = totals(evidence)
        .into_iter()
        .filter_map(|totals| totals.reserved_bytes);
    if let Some(reserved) = reserved.max().filter(|&reserved| reserved > total) {
        return Err(Failure::usage(format_args!(
            "--device-memory is {}, but the allocator alone holds {}",
            text::bytes(total),
            text::bytes(reserved)
        )));
    }
    for failure in &mut evidence.failures {
        failure.device_total.get_or_insert(total);
    }
    Ok(())
}

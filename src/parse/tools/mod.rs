//! Parses the logs of sanitizers, valgrind and gdb into debugging reports.
//!
//! Every line is offered to each tool's parser, so one log may mix tools. A parser collects the
//! lines of a finding in a [`draft::Draft`], one for each process that writes to the log. Finished
//! drafts go to the tool's [`builder::ReportBuilder`], which merges duplicates and applies limits.

mod builder;
mod compute;
mod draft;
mod entry;
mod gdb;
mod per_writer;
mod sanitizer;
#[cfg(test)]
mod tests;
mod valgrind;
mod xml;

use std::io::{self, BufRead};

use super::lines;
use crate::model::report::DetailedReport;

/// One report for each tool that wrote to `log`. Pass a file through [`lines::decoded`] first.
pub(crate) fn read_log(log: impl BufRead, session_id: &str) -> io::Result<Vec<DetailedReport>> {
    let mut reports = builder::ReportSet::default();
    let mut valgrind_xml = xml::XmlParser::<valgrind::ValgrindXml>::default();
    let mut compute_xml = xml::XmlParser::<compute::ComputeXml>::default();
    let mut valgrind = valgrind::ValgrindParser::default();
    let mut compute = compute::ComputeParser::default();
    let mut sanitizer = sanitizer::SanitizerParser::default();
    let mut gdb = gdb::GdbParser::default();
    lines::split_lines(log, |line| {
        // A parser returns true if the line is its tool's. The most distinctive formats go first.
        let is_parsed = valgrind_xml.line(line, &mut reports)
            || compute_xml.line(line, &mut reports)
            || compute.line(line, &mut reports)
            || sanitizer.line(line, &mut reports)
            || valgrind.line(line, &mut reports);
        if !is_parsed {
            gdb.line(line, &mut reports);
        }
    })?;
    valgrind_xml.finish(&mut reports);
    compute_xml.finish(&mut reports);
    compute.finish(&mut reports);
    sanitizer.finish(&mut reports);
    valgrind.finish(&mut reports);
    gdb.finish(&mut reports);
    Ok(reports.build(session_id))
}

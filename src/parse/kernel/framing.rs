//! Removes the framing that `/dev/kmsg`, dmesg, syslog and the journal put before a message.
//!
//! Searching for the message instead would mistake a program that quotes the kernel for the kernel.

use crate::parse::lines::scan::{after, split_number};

/// A syslog priority is 8 times the facility plus the level, and the kernel's facility is 0.
const KERNEL_PRIORITIES: std::ops::Range<u32> = 0..8;

/// The message in a line, or `None` if the framing shows that the kernel did not write it.
pub(super) fn kernel_message(line: &str) -> Option<&str> {
    let mut line = line.trim();
    if let Some((priority, message)) = kmsg_record(line) {
        return KERNEL_PRIORITIES.contains(&priority).then_some(message);
    }
    if let Some((priority, rest)) = raw_priority(line) {
        line = KERNEL_PRIORITIES.contains(&priority).then_some(rest)?;
    }
    let line = without_timestamps(without_decoded_priority(line).unwrap_or(line));
    Some(after_syslog_header(line).map_or(line, without_timestamps))
}

/// `priority,sequence,microseconds,flags;message`
fn kmsg_record(line: &str) -> Option<(u32, &str)> {
    let (priority, rest) = split_number(line)?;
    let (_sequence, rest) = split_number::<u64>(rest.strip_prefix(',')?)?;
    Some((priority, after(rest.strip_prefix(',')?, ";")?))
}

/// `<4>`, from `dmesg --raw` and syslog on the wire.
fn raw_priority(line: &str) -> Option<(u32, &str)> {
    let (priority, rest) = split_number(line.strip_prefix('<')?)?;
    Some((priority, rest.strip_prefix('>')?))
}

/// `kern  :warn  : `, from `dmesg --decode`. A line of another facility keeps its prefix, and so
/// matches no message.
fn without_decoded_priority(line: &str) -> Option<&str> {
    let level = line.strip_prefix("kern")?.trim_start().strip_prefix(':')?;
    after(level, ":")
}

/// Removes leading ISO times and `[...]` groups: seconds since boot, dates and caller ids.
fn without_timestamps(mut line: &str) -> &str {
    let in_time = |c: char| c.is_ascii_digit() || "TZ:,.+-/".contains(c);
    loop {
        line = line.trim_start_matches([' ', '\t', ':']);
        let rest = match line.strip_prefix('[') {
            Some(bracketed) => after(bracketed, "]"),
            None if line.starts_with(|c: char| c.is_ascii_digit()) => {
                line.trim_start_matches(in_time).strip_prefix(' ')
            }
            None => None,
        };
        match rest {
            Some(rest) => line = rest,
            None => return line,
        }
    }
}

/// `Jan 21 04:41:44 host kernel: `, or RFC 5424's `host kernel - - - `. Only the first tag counts.
fn after_syslog_header(line: &str) -> Option<&str> {
    let ends = [": ", " - - - "].map(|end| line.split_once(end));
    let (header, message) = ends
        .into_iter()
        .flatten()
        .min_by_key(|(header, _)| header.len())?;
    (header.rsplit(' ').next() == Some("kernel")).then_some(message)
}

//! Removes the prefixes that container runtimes, CI runners, syslog and job launchers add to lines.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use serde::Deserialize;

use super::scan::split_digits;

/// Prefixes can be nested, as in `kubectl logs --prefix --timestamps` of `srun -l`.
const MAX_PREFIXES: usize = 8;
/// Limits the search for the end of one prefix.
const MAX_PREFIX_BYTES: usize = 400;

/// The writer of a line, as identified by the line's prefixes.
#[derive(Clone, Copy, Default)]
pub(super) struct Writer {
    pub id: u64,
    pub rank: Option<u32>,
}

impl Writer {
    pub fn of_container(is_stderr: bool) -> Self {
        let mut writer = Self::default();
        writer.add(is_stderr);
        writer
    }

    fn add(&mut self, identity: impl Hash) {
        self.id = FixedState::default().hash_one((self.id, identity));
    }

    fn add_rank(&mut self, digits: &str) -> Option<()> {
        let rank: u32 = digits.parse().ok().filter(|_| is_number(digits))?;
        self.add(rank);
        self.rank = Some(rank);
        Some(())
    }
}

/// A container runtime's record, which may be only a piece of a line.
pub(super) struct ContainerRecord<'a> {
    pub text: Cow<'a, str>,
    pub is_stderr: bool,
    pub is_partial: bool,
}

pub(super) fn container_record(line: &str) -> Option<ContainerRecord<'_>> {
    docker_record(line).or_else(|| cri_record(line))
}

fn docker_record(line: &str) -> Option<ContainerRecord<'_>> {
    #[derive(Deserialize)]
    struct DockerJson {
        log: String,
        #[serde(default)]
        stream: String,
    }
    line.strip_prefix("{\"log\":")?;
    let record: DockerJson = serde_json::from_str(line).ok()?;
    Some(ContainerRecord {
        is_stderr: record.stream == "stderr",
        is_partial: !record.log.ends_with('\n'),
        text: record.log.into(),
    })
}

/// `2026-01-02T03:04:05.678Z stderr F text`
fn cri_record(line: &str) -> Option<ContainerRecord<'_>> {
    let rest = after_date_time(line)?.strip_prefix(" std")?;
    let (channel, rest) = rest.split_at_checked(4)?;
    let (tag, text) = rest.split_once(' ').unwrap_or((rest, ""));
    (matches!(channel, "out " | "err ") && matches!(tag, "F" | "P")).then(|| ContainerRecord {
        text: text.into(),
        is_stderr: channel == "err ",
        is_partial: tag == "P",
    })
}

/// Returns the text after the prefixes, and `outer` extended with the names in them. Returns `None`
/// if the line has no prefix.
pub(super) fn strip(whole_line: &str, mut outer: Writer) -> Option<(&str, Writer)> {
    let writer = &mut outer;
    let mut line = whole_line;
    for _ in 0..MAX_PREFIXES {
        let rest = match line.as_bytes().first() {
            Some(b'0'..=b'9') => timestamp(line, writer)
                .or_else(|| task_label(line, writer))
                .or_else(|| named_column(line, writer)),
            Some(b' ') => task_label(line, writer),
            Some(b'[') => bracketed(line, writer),
            Some(b'(') => ray_worker(line, writer),
            Some(b'#') => build_step(line, writer),
            Some(b'A'..=b'Z' | b'a'..=b'z') => {
                timestamp(line, writer).or_else(|| named_column(line, writer))
            }
            _ => None,
        };
        match rest {
            Some(rest) => line = rest,
            None => break,
        }
    }
    (line.len() < whole_line.len()).then_some((line, outer))
}

/// A timestamp, with any log level, host or unit that follows it.
fn timestamp<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let rest = after_separator(after_time(line)?)?;
    Some(after_logger_fields(rest, writer).unwrap_or(rest))
}

fn after_logger_fields<'a>(rest: &'a str, writer: &mut Writer) -> Option<&'a str> {
    // GitLab: a stream's number, `O` or `E`, and `+` on a continuation line.
    if let Some(text) = after_pattern(rest, "00").and_then(|rest| rest.strip_prefix(['O', 'E'])) {
        return text.strip_prefix('+').or_else(|| after_separator(text));
    }
    let (first, rest) = split_word(rest)?;
    if matches!(first.trim_matches(['[', ']', ':']), "DEBUG" | "INFO") {
        return Some(rest);
    }
    // syslog and journalctl: `host unit[123]: `, or `host kernel: `.
    let (tag, rest) = split_word(rest)?;
    let unit = tag.strip_suffix(':')?;
    let has_pid = (unit.rsplit_once('[')).is_some_and(|(_, pid)| after_digits(pid) == Some("]"));
    (is_name(first) && (has_pid || unit == "kernel")).then(|| {
        writer.add((first, unit));
        rest
    })
}

fn after_time(text: &str) -> Option<&str> {
    after_date_time(text)
        .or_else(|| after_clock(text))
        .or_else(|| after_syslog_time(text))
}

fn after_date_time(text: &str) -> Option<&str> {
    let rest = after_pattern(text, "0000-00-00").or_else(|| after_pattern(text, "0000/00/00"))?;
    let rest = after_clock(rest.strip_prefix(['T', ' '])?)?;
    let offset = rest.strip_prefix(['+', '-']).and_then(|offset| {
        after_pattern(offset, "00:00").or_else(|| after_pattern(offset, "0000"))
    });
    Some(offset.or_else(|| rest.strip_prefix('Z')).unwrap_or(rest))
}

fn after_clock(text: &str) -> Option<&str> {
    let rest = after_pattern(text, "00:00:00")?;
    let fraction = rest.strip_prefix(['.', ',']).and_then(after_digits);
    Some(fraction.unwrap_or(rest))
}

/// `Dec  5 10:00:00`
fn after_syslog_time(text: &str) -> Option<&str> {
    const MONTHS: [&str; 12] = [
        "Jan ", "Feb ", "Mar ", "Apr ", "May ", "Jun ", "Jul ", "Aug ", "Sep ", "Oct ", "Nov ",
        "Dec ",
    ];
    let (_, rest) = text
        .split_at_checked(4)
        .filter(|(month, _)| MONTHS.contains(month))?;
    after_clock(after_digits(rest.strip_prefix(' ').unwrap_or(rest))?.strip_prefix(' ')?)
}

/// `srun --label` and ctest: ` 3: `.
fn task_label<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let label = line.trim_start_matches(' ');
    let rest = after_digits(label)?;
    let text = after_separator(rest.strip_prefix(':')?)?;
    writer.add_rank(&label[..label.len() - rest.len()])?;
    Some(text)
}

fn bracketed<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let end = head(line).find(']')?;
    let (inside, rest) = (&line[1..end], &line[end + 1..]);
    let uptime = inside.trim_start().split_once('.');
    if after_time(inside) == Some("") || uptime.is_some_and(|(s, us)| is_number(s) && is_number(us))
    {
        let rest = after_separator(rest.strip_prefix(':').unwrap_or(rest))?;
        return Some(after_logger_fields(rest, writer).unwrap_or(rest));
    }
    if inside.starts_with("pod/") {
        let text = after_separator(rest)?;
        writer.add(inside);
        return Some(text);
    }
    let (rank, text) = if let Some(text) = rest.strip_prefix(':') {
        // PyTorch's `[rank3]:`, and torchrun's `[default3]:` for any role.
        let is_in_role = |c: char| c.is_ascii_alphabetic() || c == '_' || c == ' ';
        (inside.trim_start_matches(is_in_role), text)
    } else if let Some(text) = rest
        .strip_prefix("<stdout>:")
        .or(rest.strip_prefix("<stderr>:"))
    {
        // Open MPI's `[1,3]<stderr>:`.
        (inside.rsplit(',').next()?, text)
    } else {
        // MPICH's `[3] `.
        after_separator(rest)?;
        (inside, rest)
    };
    writer.add_rank(rank)?;
    Some(text.strip_prefix(' ').unwrap_or(text))
}

/// Ray: `(Worker pid=123, ip=10.0.0.1) `.
fn ray_worker<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let end = head(line).find(')')?;
    let text = after_separator(&line[end + 1..]).filter(|_| line[..end].contains("pid="))?;
    writer.add(&line[..end]);
    Some(text)
}

/// `docker build`: `#12 0.345 `.
fn build_step<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let rest = after_digits(&line[1..])?;
    let seconds = after_digits(rest.strip_prefix(' ')?)?.strip_prefix('.')?;
    let text = after_separator(after_digits(seconds)?)?;
    writer.add(&line[..line.len() - rest.len()]);
    Some(text)
}

/// Compose's `trainer-1  | `, and the job and step columns of `gh run view --log`.
fn named_column<'a>(line: &'a str, writer: &mut Writer) -> Option<&'a str> {
    let at = memchr::memchr2(b'|', b'\t', head(line).as_bytes())?;
    let (name, rest) = (&line[..at], &line[at + 1..]);
    let text = if line[at..].starts_with('|') {
        after_separator(rest).filter(|_| name.ends_with(' ') && is_name(name.trim_end()))?
    } else {
        let timestamped = &rest[head(rest).find('\t')? + 1..];
        after_date_time(timestamped).and(Some(timestamped))?
    };
    writer.add(name.trim_end());
    Some(text)
}

/// The part of `text` in which a prefix must end.
fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_PREFIX_BYTES)]
}

fn split_word(text: &str) -> Option<(&str, &str)> {
    match head(text).find(' ') {
        Some(end) => Some((&text[..end], &text[end + 1..])),
        None => (text.len() <= MAX_PREFIX_BYTES).then_some((text, "")),
    }
}

/// A prefix ends with a space, unless the line was empty and has been trimmed.
fn after_separator(text: &str) -> Option<&str> {
    text.strip_prefix([' ', '\t'])
        .or(text.is_empty().then_some(text))
}

/// A `0` in `pattern` matches any digit.
fn after_pattern<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(pattern.len())?;
    let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
    start.bytes().zip(pattern.bytes()).all(fits).then_some(rest)
}

fn after_digits(text: &str) -> Option<&str> {
    let (digits, rest) = split_digits(text);
    (!digits.is_empty()).then_some(rest)
}

fn is_number(text: &str) -> bool {
    after_digits(text) == Some("")
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

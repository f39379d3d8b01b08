//! Refuses records of `/v1/ooms` that are impossible or too large.

use crate::ingest::refusal::Refusal;
use crate::ingest::size::MaxValues;
use crate::model::oom::{MAX_BYTES, OomRecord};
use crate::model::pushed::Origin;

const MAX_RECORDS: usize = 64;
const MAX_SEGMENTS: usize = 100_000;
const MAX_BLOCKS: usize = 500_000;
/// Enough for the most segments and blocks, with every optional key.
pub(crate) const VALUES: MaxValues = MaxValues {
    in_all: MAX_BLOCKS + 8 * MAX_SEGMENTS,
    containers: 2 * MAX_SEGMENTS + 1000,
};
const MAX_FRAMEWORK_BYTES: usize = 64;
const MAX_SUPPRESSED: u64 = u32::MAX as u64;

fn at_most(limit: usize, what: &str, count: usize) -> Result<(), Refusal> {
    if count > limit {
        return Err(Refusal::TooLarge(format!(
            "the request holds {count} {what}, and the limit is {limit}"
        )));
    }
    Ok(())
}

pub(crate) fn request(origin: &Origin, records: &[OomRecord]) -> Result<(), Refusal> {
    at_most(MAX_RECORDS, "records", records.len())?;
    let segments = records.iter().flat_map(|record| &record.segments).flatten();
    at_most(MAX_SEGMENTS, "segments", segments.count())?;
    at_most(
        MAX_BLOCKS,
        "blocks",
        records.iter().flat_map(OomRecord::blocks).count(),
    )?;
    let first_device = records.iter().find_map(|record| record.device_id);
    for (index, record) in records.iter().enumerate() {
        let checked = match record.device_id {
            Some(device) if origin.gpu.is_some() && Some(device) != first_device => Err(
                Refusal::impossible("device_id", device, "a body with ?gpu= is about one device"),
            ),
            _ => check(record),
        };
        checked.map_err(|refusal| refusal.in_record(index, records.len()))?;
    }
    Ok(())
}

fn check(record: &OomRecord) -> Result<(), Refusal> {
    if record.request_bytes.is_none() && record.message().trim().is_empty() {
        return Err(Refusal::impossible(
            "request_bytes",
            "missing",
            "a record needs it or a message",
        ));
    }
    if let Some(name) = &record.framework
        && (name.len() > MAX_FRAMEWORK_BYTES || name.contains(char::is_control))
    {
        let rule =
            format!("a name is at most {MAX_FRAMEWORK_BYTES} bytes without control characters");
        return Err(Refusal::impossible(
            "framework",
            format_args!("{name:?}"),
            rule,
        ));
    }
    let has_empty_segment = record
        .segments
        .iter()
        .flatten()
        .any(|segment| segment.blocks.is_empty());
    if has_empty_segment || record.blocks().any(|size| size == 0) {
        let value = if has_empty_segment {
            "empty"
        } else {
            "a list with a 0"
        };
        return Err(Refusal::impossible(
            "segments.blocks",
            value,
            "a segment is one or more sizes, positive in use and negative free",
        ));
    }
    let any_size = (Some(MAX_BYTES), "the largest size");
    let total = (record.device_total_bytes, "device_total_bytes");
    for (field, value, (bound, bound_name)) in [
        ("device_total_bytes", record.device_total_bytes, any_size),
        ("device_free_bytes", record.device_free_bytes, any_size),
        ("device_free_bytes", record.device_free_bytes, total),
        ("reserved_bytes", record.reserved_bytes, any_size),
        ("active_bytes", record.active_bytes, any_size),
        (
            "active_bytes",
            record.active_bytes,
            (record.reserved_bytes, "reserved_bytes"),
        ),
        ("the size of all segments", record.mapped_bytes(), any_size),
        (
            "suppressed",
            record.suppressed,
            (Some(MAX_SUPPRESSED), "the largest count"),
        ),
    ] {
        if let Some((value, bound)) = value.zip(bound).filter(|(value, bound)| value > bound) {
            return Err(Refusal::impossible(
                field,
                value,
                format!("{bound_name} is {bound}"),
            ));
        }
    }
    Ok(())
}

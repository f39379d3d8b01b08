//! The failure and the block map in a record of `/v1/ooms`.

use super::{log, runtimes};
use crate::model::oom::{
    Block, BlockMap, FailedAllocation, Framework, MAX_BYTES, OomRecord, Segment,
};

/// Takes the record's own figures first, and missing ones from its message.
pub(crate) fn read_record(record: &OomRecord) -> (FailedAllocation, Option<BlockMap>) {
    let plausible = |bytes: Option<u64>| bytes.filter(|&bytes| bytes <= MAX_BYTES);
    let mut map = block_map(record);
    let mut failure = FailedAllocation {
        device: record.device_id,
        framework: record
            .framework
            .as_deref()
            .and_then(runtimes::framework_named),
        request: record.request_bytes.map(|bytes| bytes.min(MAX_BYTES)),
        device_total: plausible(record.device_total_bytes),
        device_free: plausible(record.device_free_bytes),
        limit: plausible(record.limit_bytes),
        reserved: plausible(record.reserved_bytes).or(map.as_ref().map(BlockMap::reserved)),
        active: plausible(record.active_bytes).or(map.as_ref().map(BlockMap::active)),
        stream: record.stream,
        ..FailedAllocation::default()
    };
    let messages = log::read_text(record.message()).failures;
    if let Some(message) = messages
        .into_iter()
        .max_by_key(FailedAllocation::informativeness)
    {
        failure.fill_from(&message);
        // The record reports a failure even if its message is worded as a warning.
        if message.is_error() {
            failure.cause = message.cause;
        }
    }
    if let Some(map) = &mut map {
        map.device = failure.device;
        map.has_size_classes = failure.framework == Some(Framework::PyTorch)
            || map.segments.iter().any(|segment| segment.small);
    }
    (failure, map)
}

fn block_map(record: &OomRecord) -> Option<BlockMap> {
    record.mapped_bytes().filter(|&bytes| bytes <= MAX_BYTES)?;
    let block = |&size: &i64| Block {
        size: size.unsigned_abs(),
        free: size < 0,
    };
    let segments = record.segments.iter().flatten().map(|segment| Segment {
        size: segment.blocks.iter().map(|size| size.unsigned_abs()).sum(),
        stream: segment.stream,
        // A record has no pool ids. Any id makes the segment unusable for the request.
        pool: segment.private.then_some((0, 1)),
        small: segment.small,
        expandable: segment.expandable,
        blocks: segment.blocks.iter().map(block).collect(),
    });
    Some(BlockMap {
        segments: segments.collect(),
        ..BlockMap::default()
    })
}

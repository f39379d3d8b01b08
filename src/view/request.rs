//! The answer to `explain --request` in words.

use super::names::on_device;
use super::sum::{self, covers, term};
use super::{advice, oom};
use crate::diagnose::oom::request::{Answer, RequestFinding};
use crate::model::oom::{Explanation, Term};
use crate::model::text::bytes;

pub(crate) fn explain(finding: &RequestFinding) -> Explanation {
    let mut subject = format!(
        "A request of {}{}",
        bytes(finding.request),
        on_device(finding.device)
    );
    if finding.assumes_no_neighbours {
        subject += ", with no other process there,";
    }
    let (predicate, sum) = answer(finding);
    Explanation {
        verdict: finding.answer.verdict(),
        summary: format!("{subject} {predicate}"),
        advice: advice::lines(&finding.answer.advice()),
        sum,
    }
}

fn answer(
    RequestFinding {
        request,
        segment,
        answer,
        ..
    }: &RequestFinding,
) -> (String, Vec<Term>) {
    match answer {
        &Answer::FitsFreeBlock { largest } => (
            format!(
                "would fit: its pool, stream and size class have a free block of {}.",
                bytes(largest)
            ),
            vec![
                term(' ', largest, "in the largest free block that it can use"),
                covers(largest, *request, "requested"),
            ],
        ),
        &Answer::FitsNewSegment {
            releasable,
            device_free,
        } => {
            let mut sum = vec![
                term(
                    '+',
                    releasable,
                    "in idle segments and pages that the allocator can give back",
                ),
                term('+', device_free, "free on the device"),
            ];
            sum.retain(|term| term.bytes > 0);
            sum[0].sign = ' ';
            let parts: Vec<_> = sum
                .iter()
                .map(|term| format!("{} is {}", bytes(term.bytes), term.label))
                .collect();
            sum.push(covers(
                releasable + device_free,
                *segment,
                "for a new segment",
            ));
            let parts = parts.join(" and ");
            (
                format!(
                    "would fit: it takes a new segment of {}, and {parts}.",
                    bytes(*segment)
                ),
                sum,
            )
        }
        Answer::NeedsBlockMap(finding) => (
            "fits only if one free block is that large. Missing: a block map.".into(),
            sum::terms_for(finding),
        ),
        Answer::DependsOnDevice(finding) | Answer::AsFailure(finding) => {
            let mut text = match (finding.failure.device_free, &finding.free_space) {
                (Some(_), _) => "would not fit".to_owned(),
                (None, Some(_)) => format!(
                    "fits no free block, and needs {} more from the driver",
                    bytes(*segment)
                ),
                (None, None) => "may not fit".to_owned(),
            };
            text += &format!(": {}", oom::reason(finding));
            if matches!(answer, Answer::DependsOnDevice(_)) {
                text += " The device's free memory is not known: the request fails only if the driver \
                    cannot give that much more.";
            }
            (text, sum::terms_for(finding))
        }
    }
}

//! The node's health as the verdict has it, and what limits the figures.

use super::readings::Readings;
use super::table::Section;
use super::text::{self, DIM, Line, PLAIN, WARNING};
use crate::view::node::NodeDocument;
use crate::view::node::health::ProblemEntry;

pub(super) fn headline(node: &NodeDocument) -> Line {
    text::line(&node.health.headline, text::style_of(&node.health.status))
}

/// Says that there is no agent, if there is none.
pub(super) fn notice(readings: &Readings) -> Option<Line> {
    let cause = readings.without_agent?.sentence();
    let mut line = text::line(cause, WARNING);
    line.push_span(text::span("; reading the GPUs directly, with less", PLAIN));
    Some(line)
}

fn problem(problem: &ProblemEntry, node: &NodeDocument) -> (Line, String) {
    let gpu = (problem.device.map(|index| index.to_string())).or(problem.hw_id.clone());
    let mut sentence = gpu.map_or(String::new(), |gpu| format!("GPU {gpu}: "));
    let age = text::age_at(problem.since, node.time);
    sentence += &format!("{}; {}", problem.summary, problem.instruction);
    sentence += &format!(" ({}, for {age})", problem.problem);
    if !problem.holders.is_empty() {
        sentence += &format!("; held by {}", problem.holders.join(", "));
    }
    let style = text::style_of(&problem.severity);
    let lead = text::line(format!("{:9} ", format!("{}:", problem.severity)), style);
    (lead, sentence)
}

/// What is not known, and each source that is `wanted` for its state.
fn limits(node: &NodeDocument, wanted: fn(&str) -> bool) -> Vec<(Line, String)> {
    let lead = |word: &str, style| text::line(format!("{:9} ", format!("{word}:")), style);
    let unknown = node.health.unknown.iter();
    let unknown = unknown.filter(|reason| !node.health.headline.ends_with(*reason));
    let mut limits = Vec::from_iter(unknown.map(|it| (lead("unknown", WARNING), it.clone())));
    for source in node.sources.iter().filter(|source| wanted(&source.state)) {
        let parts = [&source.reason, &source.remedy].into_iter().flatten();
        let detail = Vec::from_iter(parts.map(|part| format!(". {part}"))).concat();
        let style = if source.state == "failed" {
            WARNING
        } else {
            DIM
        };
        let sentence = format!("source {}{}", source.name, detail.replacen('.', ":", 1));
        limits.push((lead(&source.state, style), sentence));
    }
    limits
}

/// A row for each thing that the headline does not say.
pub(super) fn brief(node: &NodeDocument, room: usize) -> Section {
    let health = &node.health;
    let is_worst_told = health
        .problems
        .first()
        .is_some_and(|it| health.headline.contains(&it.summary));
    let problems = health.problems.iter().skip(is_worst_told.into());
    let mut items = Vec::from_iter(problems.map(|it| problem(it, node)));
    // On a node without GPUs, the absent drivers are the explanation.
    items.extend(match node.gpus.is_empty() {
        true => limits(node, |state| state != "ok"),
        false => limits(node, |state| state == "failed"),
    });
    let rows = items.into_iter().map(|(mut line, sentence)| {
        line.push_span(text::span(sentence, PLAIN));
        text::cut(line, room)
    });
    Section {
        heading: None,
        rows: rows.collect(),
    }
}

/// Every problem in whole, and the sources that are `wanted` for their state.
pub(super) fn full(node: &NodeDocument, room: usize, wanted: fn(&str) -> bool) -> Section {
    let problems = node.health.problems.iter().map(|it| problem(it, node));
    let items = problems.chain(limits(node, wanted));
    let rows = items.flat_map(|(lead, sentence)| text::paragraph(lead, &sentence, room));
    Section {
        heading: None,
        rows: rows.collect(),
    }
}

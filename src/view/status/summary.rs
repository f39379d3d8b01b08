//! The page's first line: which GPUs have a problem, and which is the fullest.

use super::gpus::GpuCard;
use super::memory::MemoryBar;
use super::value::device_label;
use crate::model::gpu::GpuId;
use crate::model::health::{GpuRef, Severity};
use crate::model::node::Node;
use crate::model::text;

pub(super) struct Summary<'a> {
    /// A sentence without its full stop. The names in `sick` complete it.
    pub verdict: String,
    /// The most serious first.
    pub sick: Vec<SickGpu<'a>>,
    pub fullest: Option<Fullest<'a>>,
}

pub(super) struct SickGpu<'a> {
    pub name: String,
    pub severity: Severity,
    /// `None` for a GPU that has no card, because the driver has never listed it.
    pub card: Option<&'a GpuId>,
}

/// A GPU or a MIG instance.
pub(super) struct Fullest<'a> {
    pub name: String,
    pub card: &'a GpuId,
    pub memory: MemoryBar,
    /// False if the memory of another is not known.
    pub is_of_all: bool,
}

impl<'a> Summary<'a> {
    pub fn new(node: &'a Node, cards: &[GpuCard<'a>]) -> Self {
        let sick = sick_gpus(node);
        let of_node = node.health.problems.iter().any(|it| it.gpu.is_none());
        let verdict = match (of_node, sick.len()) {
            (false, 0) if node.health.unseen.is_some() => "The agent cannot see everything".into(),
            (false, 0) if cards.is_empty() => "No GPU is known".into(),
            (false, 0) => {
                let gpus = text::counted(cards.len() as u64, "GPU");
                format!("{gpus}, and no problem is known")
            }
            (false, count) => {
                let all = cards.len() + sick.iter().filter(|it| it.card.is_none()).count();
                let verb = if count == 1 { "has" } else { "have" };
                let all = text::counted(all as u64, "GPU");
                format!("{count} of {all} {verb} a problem:")
            }
            (true, 0) => "The node has a problem".into(),
            (true, 1) => "The node has a problem, and so has".into(),
            (true, _) => "The node has a problem, and so have".into(),
        };
        Self {
            verdict,
            sick,
            fullest: fullest(cards),
        }
    }
}

fn sick_gpus(node: &Node) -> Vec<SickGpu<'_>> {
    let mut worst: Vec<(&GpuRef, Severity)> = Vec::new();
    for problem in &node.health.problems {
        if let Some(gpu) = &problem.gpu
            && !worst.iter().any(|(listed, _)| listed.is_same(gpu))
        {
            worst.push((gpu, problem.impact.severity));
        }
    }
    let sick = worst.into_iter().map(|(gpu, severity)| {
        let mut identities = node.gpus.iter().map(|it| &it.identity);
        let card = identities.find(|it| GpuRef::of(it).is_same(gpu));
        SickGpu {
            name: match card.map(|it| it.index).or(gpu.index) {
                Some(index) => format!("GPU {index}"),
                None => format!("GPU {}", gpu.id),
            },
            severity,
            card: card.map(|it| &it.uuid),
        }
    });
    sick.collect()
}

/// A GPU that is split counts by its instances, since no job can use another instance's memory.
fn fullest<'a>(cards: &[GpuCard<'a>]) -> Option<Fullest<'a>> {
    let mut devices = Vec::new();
    for card in cards {
        if card.instances.is_empty() {
            devices.push((card.gpu, None, card.memory.as_ref()));
        }
        let instances = card.instances.iter();
        devices.extend(instances.map(|it| (card.gpu, Some(it.id), it.memory.as_ref())));
    }
    let known = devices.iter();
    let known = known.filter_map(|&(gpu, instance, memory)| Some((gpu, instance, memory?)));
    // Of equals, `min_by` gives the first.
    let (gpu, instance, memory) = known.min_by(|a, b| b.2.ratio().total_cmp(&a.2.ratio()))?;
    Some(Fullest {
        name: device_label(gpu, instance),
        card: &gpu.identity.uuid,
        memory: memory.clone(),
        is_of_all: devices.iter().all(|(.., memory)| memory.is_some()),
    })
}

//! Every page in terminals of many sizes.

use std::sync::Arc;
use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use strum::VariantArray;

use super::navigation::{Move, Navigation, Page};
use super::readings::{EventLine, Readings, WithoutAgent};
use super::screen::Screen;
use super::trends::Trends;
use crate::model::gpu::{self, *};
use crate::model::node::Node;
use crate::model::workload::{ProcessInfo, Workload};
use crate::view::node::NodeDocument;

/// A GPU that is asleep, one in MIG mode, a shared one, and one with absurd figures.
fn readings() -> Readings {
    let gpus = (0..4).map(|index| {
        let identity = GpuIdentity::new(Vendor::Nvidia, format!("GPU-{index}"), index);
        if index == 0 {
            return Gpu::new(Arc::new(identity), GpuState::Asleep);
        }
        let used = if index == 3 { u64::MAX } else { 3 << 30 };
        let memory = Some(Memory {
            total: if index == 3 { 0 } else { 4 << 30 },
            used,
            free: 1 << 30,
            reserved: None,
        });
        let usages = (1..9).map(|pid| ProcessUsage {
            pid,
            memory: Some(used / 3),
            ..ProcessUsage::default()
        });
        let processes = ProcessList::new(usages.collect(), Some(used), |pid| ProcessInfo {
            workload: Workload::in_pod("研究", &"学".repeat(pid as usize * 5), None),
            ..ProcessInfo::default()
        });
        let mig = Mig {
            enabled: index == 1,
            instances: vec![MigInstance::default()],
            ..Mig::default()
        };
        Gpu {
            readings: Some(Arc::new(gpu::Readings {
                memory,
                ..gpu::Readings::default()
            })),
            process_list: Some(Arc::new(processes)),
            mig: Some(Arc::new(mig)),
            ..Gpu::new(Arc::new(identity), GpuState::Up)
        }
    });
    let node = NodeDocument::of(&Node {
        gpus: gpus.collect(),
        ..Node::default()
    });
    let mut trends = Trends::default();
    trends.follow(&node);
    let event = EventLine {
        time: node.time,
        severity: "WARN".into(),
        body: "学习 ".repeat(40),
        workload: Default::default(),
    };
    Readings {
        node,
        without_agent: Some(WithoutAgent::NotRunning),
        trends,
        events: Some(vec![event]),
    }
}

fn draw(readings: &Readings, page: Page, width: u16, height: u16) -> Vec<String> {
    let screen = Screen {
        readings: Some(readings),
        age: Duration::ZERO,
        agent_lost: None,
        has_colour: false,
    };
    let mut navigation = Navigation::default();
    navigation.apply(Move::Open(page));
    navigation.apply(Move::Rows(isize::MAX));
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen.draw(&mut navigation, &mut buffer);
    let rows = buffer.content.chunks(width.into());
    rows.map(|row| row.iter().map(|cell| cell.symbol()).collect())
        .collect()
}

#[test]
fn health_is_first_and_the_keys_are_last_at_any_size() {
    let readings = readings();
    for &page in Page::VARIANTS {
        for width in (1..24).chain([39, 79, 80, 99, 100, 130, 170, 220]) {
            for height in [1, 2, 3, 4, 5, 24, 70] {
                let rows = draw(&readings, page, width, height);
                let has_keys = rows[rows.len() - 1].starts_with(['o', '…', ' ']);
                assert!(rows[0].starts_with(['h', '…']), "{rows:#?}");
                assert!(has_keys || height == 1, "{rows:#?}");
            }
        }
    }
}

#[test]
fn a_sleeping_gpu_says_so_in_place_of_its_figures() {
    let rows = draw(&readings(), Page::Overview, 80, 24);
    assert_eq!(rows[3].trim(), "0 asleep: reading it would wake it");
}

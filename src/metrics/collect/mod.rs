//! Pure functions from the model to samples: no I/O and no clock.

mod agent;
mod delivery;
mod faults;
mod gpu;
mod grouping;
mod health;
mod host;
mod identity;
mod ooms;
mod pressure;
mod pushed;
mod ranks;
mod reports;
mod usage;
mod workloads;

pub(crate) use self::grouping::Grouping;
use crate::metrics::frame::Frame;
use crate::model::node::Node;

pub(crate) fn frame(node: &Node, grouping: Grouping) -> Frame {
    let mut frame = Frame::default();
    health::collect(&mut frame, node);
    gpu::collect(&mut frame, node, grouping);
    workloads::collect(&mut frame, &node.workloads, &node.gpus);
    host::collect(&mut frame, &node.host);
    agent::collect_sources(&mut frame, &node.sources);
    if let Some(activity) = &node.activity {
        faults::collect(&mut frame, &activity.faults, &node.gpus);
        match grouping {
            Grouping::ByProcess => pushed::collect(&mut frame, &activity.producers),
            Grouping::ByWorkload => pushed::collect(&mut frame, &ranks::fold(activity)),
        }
        usage::collect(&mut frame, &activity.usage, &node.gpus);
        ooms::collect(&mut frame, &activity.ooms);
        reports::collect(&mut frame, &activity.reports);
        delivery::collect(&mut frame, &activity.delivery);
        agent::collect_activity(&mut frame, activity);
    }
    frame
}

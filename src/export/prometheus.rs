//! The body of `/metrics`.

use super::dcgm::DcgmView;
use super::text_format::encode_family;
use crate::metrics::catalog::{self, Kind};
use crate::metrics::frame::Frame;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn encode(frame: &Frame, dcgm: Option<&DcgmView>) -> String {
    let mut text = String::new();
    for (metric, samples) in frame.families() {
        let series = samples.iter().map(|sample| {
            let labels = sample.labels.iter();
            let mut labels: Vec<_> = labels
                .map(|(name, value)| (catalog::prometheus_label(name), value.to_owned()))
                .collect();
            labels.sort_unstable();
            (labels, sample.value)
        });
        let is_counter = metric.kind == Kind::Counter;
        encode_family(
            metric.prometheus_name(),
            metric.help,
            is_counter,
            series,
            &mut text,
        );
    }
    if let Some(dcgm) = dcgm {
        dcgm.encode(frame, &mut text);
    }
    text
}

//! The body of `/metrics`.

use std::sync::LazyLock;

use super::dcgm::DcgmView;
use super::text_format::TextWriter;
use crate::metrics::catalog::{self, Kind, Label, Metric};
use crate::metrics::frame::{Frame, Sample};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

static FAMILIES: LazyLock<Vec<Family>> =
    LazyLock::new(|| catalog::all().map(Family::new).collect());

/// A metric as Prometheus spells it.
struct Family {
    metric: &'static Metric,
    name: String,
    /// In the order in which they are written.
    labels: Vec<(String, Label)>,
}

pub(crate) fn encode(frame: &Frame, dcgm: Option<&DcgmView>) -> String {
    let mut writer = TextWriter::default();
    for family in &*FAMILIES {
        family.write(frame.samples(family.metric), &mut writer);
    }
    if let Some(dcgm) = dcgm {
        dcgm.write(frame, &mut writer);
    }
    writer.into_text()
}

impl Family {
    fn new(metric: &'static Metric) -> Self {
        let spelled = |label| (catalog::prometheus_label(label), label);
        let mut labels: Vec<_> = metric.label_names().map(spelled).collect();
        labels.sort_unstable();
        Self {
            metric,
            name: metric.prometheus_name(),
            labels,
        }
    }

    fn write(&self, samples: &[Sample], writer: &mut TextWriter) {
        let mut values = vec![None; self.labels.len()];
        for sample in samples {
            for (label, value) in sample.labels.iter() {
                if let Some(position) = self.labels.iter().position(|(_, own)| *own == label) {
                    values[position] = Some(value);
                }
            }
            let labels = self.labels.iter().zip(&mut values);
            let known = labels.filter_map(|((name, _), value)| Some((&**name, value.take()?)));
            writer.add_series(known, sample.value);
        }
        let is_counter = self.metric.kind == Kind::Counter;
        writer.end_family(&self.name, self.metric.help, is_counter);
    }
}

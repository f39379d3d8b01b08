//! Writes metric families in the Prometheus text format.

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};

/// Label names and values, in the order in which they are written.
pub(super) type LabelPairs = Vec<(String, String)>;

/// Without a limit, the structs of the largest family would stay beside the whole text.
const MAX_SPARE_SERIES: usize = 256;

/// The encoder's structs own their strings. Each family takes over the structs of those before it,
/// which mostly have the same labels already, so few strings are copied.
#[derive(Default)]
pub(super) struct TextWriter {
    pub text: Vec<u8>,
    family: MetricFamily,
    /// The next one to use is last.
    spare: Vec<Metric>,
}

impl TextWriter {
    /// Adds a series to the family that `end_family` will write.
    pub fn add_series<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>, value: f64) {
        let mut series = self.spare.pop().unwrap_or_default();
        let mut pairs = series.take_label();
        overwrite(&mut pairs, labels);
        series.set_label(pairs);
        // The family's type decides which of the two is written.
        let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        series.set_counter(counter);
        series.set_gauge(gauge);
        self.family.mut_metric().push(series);
    }

    /// Writes the series that were added since the last family, or nothing if there are none.
    pub fn end_family(&mut self, name: &str, help: &str, is_counter: bool) {
        if self.family.get_metric().is_empty() {
            return;
        }
        self.family.set_name(name.to_owned());
        self.family.set_help(help.to_owned());
        self.family.set_field_type(if is_counter {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        TextEncoder::new()
            .encode(std::slice::from_ref(&self.family), &mut self.text)
            .expect("the family has a name and a series");
        let written = self.family.mut_metric();
        written.truncate(MAX_SPARE_SERIES);
        self.spare.extend(written.drain(..).rev());
        written.shrink_to(MAX_SPARE_SERIES);
    }
}

fn overwrite<'a>(pairs: &mut Vec<LabelPair>, labels: impl Iterator<Item = (&'a str, &'a str)>) {
    let mut done = 0;
    for (name, value) in labels {
        let found = pairs[done..].iter().position(|pair| pair.name() == name);
        let position = found.map_or(pairs.len(), |offset| done + offset);
        if found.is_none() {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pairs.push(pair);
        }
        pairs.swap(done, position);
        if pairs[done].value() != value {
            pairs[done].set_value(value.to_owned());
        }
        done += 1;
    }
    pairs.truncate(done);
}

//! Encodes one metric family in the Prometheus text format.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

/// Label names and values, in the order in which they are written.
pub(super) type LabelPairs = Vec<(String, String)>;

/// Appends one family, or nothing if it has no series.
pub(super) fn encode_family(
    name: String,
    help: &str,
    is_counter: bool,
    series: impl Iterator<Item = (LabelPairs, f64)>,
    text: &mut String,
) {
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_help(help.to_owned());
    family.set_field_type(if is_counter {
        MetricType::COUNTER
    } else {
        MetricType::GAUGE
    });
    family.set_metric(
        series
            .map(|(labels, value)| to_metric(labels, value, is_counter))
            .collect(),
    );
    // Encoding into a string fails only for a family without series, and then writes nothing.
    let _ = TextEncoder::new().encode_utf8(&[family], text);
}

fn to_metric(labels: LabelPairs, value: f64, is_counter: bool) -> Metric {
    let pair = |(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name);
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if is_counter {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

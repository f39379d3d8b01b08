//! Converts a frame to OTLP requests, each far below the 4 MiB that receivers accept by default.

use std::iter;

use chrono::{DateTime, Utc};
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    self as otlp, AggregationTemporality, NumberDataPoint,
};
use opentelemetry_proto::transform::common::tonic::Attributes;
use opentelemetry_sdk::Resource;

use super::resource::instrumentation_scope;
use crate::metrics::catalog::{Kind, Metric};
use crate::metrics::frame::{Frame, Sample};

const REQUEST_SERIES: usize = 250;
const REQUEST_LABEL_BYTES: usize = 1 << 20;

/// Each request is built only when it is needed, so memory does not grow with the frame.
/// `start` is the start time of every sum.
pub(super) fn requests(
    frame: &Frame,
    resource: &Resource,
    start: DateTime<Utc>,
) -> impl Iterator<Item = ExportMetricsServiceRequest> {
    let mut samples = frame
        .families()
        .flat_map(|(metric, samples)| iter::repeat(metric).zip(samples));
    iter::from_fn(move || {
        let mut page = Vec::new();
        let mut label_bytes = 0;
        while page.len() < REQUEST_SERIES
            && label_bytes < REQUEST_LABEL_BYTES
            && let Some((metric, sample)) = samples.next()
        {
            label_bytes += sample
                .labels
                .iter()
                .map(|(label, value)| label.len() + value.len())
                .sum::<usize>();
            page.push((metric, sample));
        }
        let now = Utc::now();
        let families = page.chunk_by(|(one, _), (other, _)| one.name == other.name);
        let metrics = families.map(|family| {
            let points = family
                .iter()
                .map(|(metric, sample)| point(metric, sample, start, now));
            with_points(family[0].0, points.collect())
        });
        (!page.is_empty()).then(|| request(resource, metrics.collect()))
    })
}

fn request(resource: &Resource, metrics: Vec<otlp::Metric>) -> ExportMetricsServiceRequest {
    let scope_metrics = otlp::ScopeMetrics {
        scope: Some((&instrumentation_scope(), None).into()),
        metrics,
        ..Default::default()
    };
    ExportMetricsServiceRequest {
        resource_metrics: vec![otlp::ResourceMetrics {
            resource: Some(resource.into()),
            scope_metrics: vec![scope_metrics],
            ..Default::default()
        }],
    }
}

fn with_points(metric: &Metric, data_points: Vec<NumberDataPoint>) -> otlp::Metric {
    let data = match metric.kind {
        Kind::Gauge => Data::Gauge(otlp::Gauge { data_points }),
        Kind::UpDown | Kind::Counter => Data::Sum(otlp::Sum {
            data_points,
            aggregation_temporality: AggregationTemporality::Cumulative.into(),
            is_monotonic: metric.kind == Kind::Counter,
        }),
    };
    otlp::Metric {
        name: metric.name.into(),
        description: metric.help.into(),
        unit: metric.unit.ucum().into(),
        data: Some(data),
        ..Default::default()
    }
}

fn point(
    metric: &Metric,
    sample: &Sample,
    start: DateTime<Utc>,
    now: DateTime<Utc>,
) -> NumberDataPoint {
    let attributes = sample
        .labels
        .iter()
        .map(|(label, value)| KeyValue::new(label, value.to_owned()));
    let nanos = |time: DateTime<Utc>| {
        time.timestamp_nanos_opt()
            .unwrap_or_default()
            .max(0)
            .unsigned_abs()
    };
    NumberDataPoint {
        attributes: Attributes::from(attributes).0,
        start_time_unix_nano: if metric.kind == Kind::Gauge {
            0
        } else {
            nanos(start)
        },
        time_unix_nano: nanos(now),
        value: Some(Value::AsDouble(sample.value)),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use prost::Message;

    use super::*;
    use crate::metrics::catalog::agent::{SOURCE_IMPLAUSIBLE, SOURCE_UP};
    use crate::metrics::catalog::labels::SOURCE;
    use crate::metrics::frame::Labels;

    #[test]
    fn fifty_thousand_series_arrive_once_each_in_small_requests() {
        let mut frame = Frame::default();
        for index in 0..25_001 {
            let width = if index < 600 { 16 << 10 } else { 0 };
            let labels = Labels::of(SOURCE, format!("{index:0width$}"));
            frame.add(&SOURCE_UP, &labels, index);
            frame.add(&SOURCE_IMPLAUSIBLE, &labels, index);
        }
        let start = DateTime::from_timestamp_nanos(7);
        let mut seen = HashSet::new();
        for request in requests(&frame, &Resource::builder_empty().build(), start) {
            assert!(request.encoded_len() < 4 << 20);
            for metric in &request.resource_metrics[0].scope_metrics[0].metrics {
                let (points, start) = match metric.data.as_ref().unwrap() {
                    Data::Gauge(gauge) => (&gauge.data_points, 0),
                    Data::Sum(sum) => (&sum.data_points, 7),
                    other => panic!("{other:?}"),
                };
                for point in points {
                    assert_eq!(point.start_time_unix_nano, start);
                    assert_eq!(point.attributes[0].key, SOURCE);
                    assert!(
                        seen.insert((metric.name.clone(), point.attributes[0].encode_to_vec()))
                    );
                }
            }
        }
        assert_eq!(seen.len(), 50_002);
    }
}

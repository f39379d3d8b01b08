//! `/metrics` and the status page.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use hyper::StatusCode;
use hyper::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, HeaderMap, VARY,
};

use crate::export::frames::Frames;
use crate::export::{gzip, prometheus};
use crate::model::event::Severity;
use crate::monitor::Monitor;
use crate::server::connections::{Response, response, with_header};
use crate::view::status;

/// The status page chooses its few rows from this many.
const EVENTS_READ: usize = 200;

pub(crate) struct Pages {
    pub frames: Arc<Frames>,
    pub monitor: Arc<Monitor>,
    /// How often the GPUs are sampled.
    pub interval: Duration,
}

impl Pages {
    pub(super) fn metrics(&self, query: &str, request: &HeaderMap) -> Response {
        let scrape = self.frames.scrape();
        let text = &scrape.exposition.text;
        let names = requested_names(query);
        let part = (!names.is_empty()).then(|| prometheus::only_named(text, &names));
        let ok = |body: Bytes| response(StatusCode::OK, prometheus::CONTENT_TYPE, body);
        let response = if accepts_gzip(request) {
            let gzipped = match part {
                Some(part) => gzip::compress(&part),
                None => scrape.gzipped.get_or_init(|| gzip::compress(text)).clone(),
            };
            with_header(ok(gzipped), CONTENT_ENCODING, "gzip")
        } else {
            ok(part.map_or_else(|| text.clone(), Bytes::from))
        };
        with_header(response, VARY, "Accept-Encoding")
    }

    pub(super) fn status(&self, request: &HeaderMap) -> Response {
        let past = status::Past {
            histories: self
                .monitor
                .history(status::HISTORY_SPAN, status::HISTORY_STEP),
            interval: self.interval,
            events: self.monitor.recent_events(EVENTS_READ, Severity::Warn),
        };
        let page = status::page(&self.frames.node(), &past);
        let ok = |body: Bytes| response(StatusCode::OK, status::CONTENT_TYPE, body);
        let response = if accepts_gzip(request) {
            let gzipped = gzip::compress(page.as_bytes());
            with_header(ok(gzipped), CONTENT_ENCODING, "gzip")
        } else {
            ok(page.into())
        };
        let response = with_header(response, CACHE_CONTROL, "no-store");
        let policy = status::content_security_policy();
        with_header(response, CONTENT_SECURITY_POLICY, policy)
    }
}

/// The values of `name[]`. As in Prometheus's client libraries, an empty one does not count.
fn requested_names(query: &str) -> BTreeSet<Cow<'_, str>> {
    form_urlencoded::parse(query.as_bytes())
        .filter_map(|(key, name)| (key == "name[]" && !name.is_empty()).then_some(name))
        .collect()
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    accepts_coding(headers, "gzip").or_else(|| accepts_coding(headers, "*")) == Some(true)
}

/// `None` if `Accept-Encoding` does not mention the coding.
fn accepts_coding(headers: &HeaderMap, wanted: &str) -> Option<bool> {
    let lists = headers.get_all(ACCEPT_ENCODING).iter();
    let lists = lists.filter_map(|list| list.to_str().ok());
    for offer in lists.flat_map(|list| list.split(',')) {
        let (coding, weight) = offer.split_once(';').unwrap_or((offer, ""));
        if coding.trim().eq_ignore_ascii_case(wanted) {
            let quality = weight.split_once('=').map_or("1", |(_, quality)| quality);
            return Some(quality.trim().parse() != Ok(0.0_f32));
        }
    }
    None
}

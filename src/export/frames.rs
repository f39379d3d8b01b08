//! The latest frame. It is collected and encoded only on request, and at most once for each `Node`.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::metrics::collect;
use crate::metrics::frame::Frame;
use crate::model::node::Node;
use crate::sync::Lock;

/// An exposition this large is slow to encode. It is reused for a second even if records arrive
/// meanwhile, or concurrent scrapes would each encode their own and starve the port.
const LARGE_BYTES: usize = 8 << 20;
const LARGE_KEPT_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Frames {
    latest_node: Box<dyn Fn() -> Arc<Node> + Send + Sync>,
    latest: Mutex<Option<Arc<Current>>>,
}

pub(crate) struct Current {
    pub frame: Arc<Frame>,
    pub text: Exposition,
    pub gzipped: OnceLock<Bytes>,
    node: Arc<Node>,
}

/// A frame's text, and when its encoding finished.
#[derive(Default)]
pub(crate) struct Exposition(OnceLock<(Bytes, Instant)>);

impl Exposition {
    pub fn get_or_init(&self, encode: impl FnOnce() -> Bytes) -> &Bytes {
        &self.0.get_or_init(|| (encode(), Instant::now())).0
    }

    fn is_large_and_new(&self) -> bool {
        self.0.get().is_some_and(|(text, made)| {
            text.len() >= LARGE_BYTES && made.elapsed() < LARGE_KEPT_FOR
        })
    }
}

impl Frames {
    pub fn new(latest_node: impl Fn() -> Arc<Node> + Send + Sync + 'static) -> Self {
        Self {
            latest_node: Box::new(latest_node),
            latest: Mutex::default(),
        }
    }

    pub fn node(&self) -> Arc<Node> {
        (self.latest_node)()
    }

    pub fn current(&self) -> Arc<Current> {
        let mut latest = self.latest.locked();
        latest.take_if(|old| !old.text.is_large_and_new() && !Arc::ptr_eq(&old.node, &self.node()));
        let current = latest.get_or_insert_with(|| {
            let node = self.node();
            Arc::new(Current {
                frame: Arc::new(collect::frame(&node)),
                text: Exposition::default(),
                gzipped: OnceLock::new(),
                node,
            })
        });
        current.clone()
    }
}

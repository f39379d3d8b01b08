//! Reading request bodies within a fixed amount of memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::ingest::{MAX_BODY_BYTES, Refusal};
use crate::model::pushed::QuotaKey;
use crate::sync::Lock;

/// Bodies up to this size never wait: the limit on connections bounds their memory.
const SMALL_BODY_BYTES: usize = 16 << 10;
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(15);

/// Allows two of the largest bodies in memory at once, and half of that to one sender.
pub(super) struct Bodies {
    total: Arc<Semaphore>,
    quotas: Mutex<HashMap<QuotaKey, Arc<Semaphore>>>,
}

/// Held for as long as a body or its records are in memory.
pub(super) type BodyPermit = Option<[OwnedSemaphorePermit; 2]>;

impl Bodies {
    pub fn new() -> Self {
        Self {
            total: Arc::new(Semaphore::new(2 * MAX_BODY_BYTES)),
            quotas: Mutex::default(),
        }
    }

    pub async fn read(
        &self,
        body: &mut Incoming,
        sender: QuotaKey,
    ) -> Result<(Vec<u8>, BodyPermit), Refusal> {
        let declared = body.size_hint().exact().unwrap_or(MAX_BODY_BYTES as u64);
        if declared > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        // Ask for a permit only after the first bytes have arrived, so that a Content-Length alone takes none.
        let mut bytes = Vec::new();
        if read_up_to(SMALL_BODY_BYTES, body, &mut bytes).await? {
            return Ok((bytes, None));
        }
        let acquiring = timeout(PERMIT_TIMEOUT, self.acquire(declared as u32, sender));
        let Ok(permit @ Some(_)) = acquiring.await else {
            let cause = "too many large bodies are being received";
            return Err(Refusal::Unavailable(cause.into()));
        };
        bytes.reserve_exact((declared as usize).saturating_sub(bytes.len()));
        if read_up_to(MAX_BODY_BYTES, body, &mut bytes).await? {
            return Ok((bytes, permit));
        }
        Err(too_large())
    }

    async fn acquire(&self, bytes: u32, sender: QuotaKey) -> BodyPermit {
        let own = self.quota(sender).acquire_many_owned(bytes).await.ok()?;
        let total = self.total.clone().acquire_many_owned(bytes).await.ok()?;
        Some([own, total])
    }

    fn quota(&self, sender: QuotaKey) -> Arc<Semaphore> {
        let mut quotas = self.quotas.locked();
        // Each permit, and each request that waits for one, holds a reference.
        quotas.retain(|_, quota| Arc::strong_count(quota) > 1);
        let unused = || Arc::new(Semaphore::new(MAX_BODY_BYTES));
        quotas.entry(sender).or_insert_with(unused).clone()
    }
}

fn too_large() -> Refusal {
    let limit = MAX_BODY_BYTES >> 20;
    Refusal::TooLarge(format!("the body is over the limit of {limit} MiB"))
}

/// Whether the body ended within `limit` bytes.
async fn read_up_to(
    limit: usize,
    body: &mut Incoming,
    bytes: &mut Vec<u8>,
) -> Result<bool, Refusal> {
    let reading = async {
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|error| Refusal::BadRequest(format!("the body broke off: {error}")))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if bytes.len() > limit {
                return Ok(false);
            }
        }
        Ok(true)
    };
    timeout(BODY_TIMEOUT, reading)
        .await
        .unwrap_or(Err(Refusal::TooSlow))
}

/// Many clients read the answer only after they have sent the whole body, and would otherwise see
/// a broken pipe in place of the refusal.
pub(super) async fn discard(mut body: Incoming) {
    let draining = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(Duration::from_secs(5), draining).await;
}

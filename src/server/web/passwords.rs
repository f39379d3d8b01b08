//! Basic authentication against bcrypt hashes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use crate::sync::Lock;

pub(super) struct Passwords {
    hashes: BTreeMap<String, String>,
    /// A digest of each user's last valid credentials, because bcrypt is too slow for every scrape.
    verified: Mutex<BTreeMap<String, Vec<u8>>>,
    /// One bcrypt check runs at a time, so guessing uses at most one core. Cached users skip it.
    verifying: tokio::sync::Mutex<()>,
}

impl Passwords {
    pub fn new(hashes: BTreeMap<String, String>) -> Result<Self, String> {
        if let Some((user, _)) = hashes
            .iter()
            .find(|(_, hash)| hash.parse::<bcrypt::HashParts>().is_err())
        {
            return Err(format!(
                "basic_auth_users: the password of {user:?} is not a bcrypt hash; make one with `htpasswd -nBC 10 USER`"
            ));
        }
        Ok(Self {
            hashes,
            verified: Mutex::default(),
            verifying: tokio::sync::Mutex::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// If no users are configured, every request is allowed.
    pub async fn authenticate(&self, authorization: Option<&HeaderValue>) -> bool {
        let Some(any_hash) = self.hashes.values().next() else {
            return true;
        };
        let credentials = authorization.and_then(credentials).unwrap_or_default();
        let Some((user, password)) = credentials.split_once(':') else {
            return false;
        };
        let fingerprint = digest(&SHA256, credentials.as_bytes());
        let is_known = |known: &Vec<u8>| known.ct_eq(fingerprint.as_ref()).into();
        if self.verified.locked().get(user).is_some_and(is_known) {
            return true;
        }
        // An unknown user is checked against some hash too, so timing does not reveal user names.
        let hash = self.hashes.get(user);
        let compared = hash.unwrap_or(any_hash).clone();
        let password = password.to_owned();
        let _guard = self.verifying.lock().await;
        let matches =
            tokio::task::spawn_blocking(move || bcrypt::verify(password, &compared)).await;
        let is_valid = hash.is_some() && matches!(matches, Ok(Ok(true)));
        if is_valid {
            self.verified
                .locked()
                .insert(user.to_owned(), fingerprint.as_ref().to_vec());
        }
        is_valid
    }
}

fn credentials(authorization: &HeaderValue) -> Option<String> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    String::from_utf8(decoded)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

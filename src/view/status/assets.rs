//! The page's script and style sheet, and the content security policy that allows only those.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};

pub(super) const SCRIPT: &str = include_str!("../templates/status.js");
pub(super) const STYLE: &str = concat!(
    include_str!("../templates/theme.css"),
    include_str!("../templates/status.css")
);

pub(crate) fn content_security_policy() -> &'static str {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; \
             connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
            hash(SCRIPT),
            hash(STYLE)
        )
    });
    &POLICY
}

/// Changes with the script or the style sheet. An open page then loads itself again.
pub(super) fn fingerprint() -> String {
    hash(content_security_policy())
}

fn hash(text: &str) -> String {
    STANDARD.encode(digest(&SHA256, text.as_bytes()))
}

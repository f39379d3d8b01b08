//! The `tls_server_config` section of the web configuration.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;

use crate::settings_file;
use crate::tls::{self, Pem};

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSection {
    cert: Option<Pem>,
    cert_file: Option<String>,
    key: Option<Pem>,
    key_file: Option<String>,
    client_ca: Option<Pem>,
    client_ca_file: Option<String>,
    #[serde(default)]
    client_auth_type: ClientAuth,
    min_version: Option<TlsVersion>,
    max_version: Option<TlsVersion>,
}

/// The toolkit's other two types are unsupported, because they accept any certificate.
#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
enum ClientAuth {
    #[default]
    NoClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum TlsVersion {
    Tls12,
    Tls13,
}

impl TlsSection {
    /// Reads each `*_file` into its inline key. Relative paths start from `folder`.
    pub fn read_files(&mut self, folder: &Path) -> Result<(), String> {
        for (key, inline, file) in [
            ("cert", &mut self.cert, &self.cert_file),
            ("key", &mut self.key, &self.key_file),
            ("client_ca", &mut self.client_ca, &self.client_ca_file),
        ] {
            let Some(file) = file else { continue };
            if inline.is_some() {
                return Err(format!("give {key} or {key}_file, not both"));
            }
            let pem = Pem::read(folder, file, settings_file::DEFAULT_MAX_MIB);
            *inline = Some(pem.map_err(|error| format!("{key}_file: {error}"))?);
        }
        Ok(())
    }

    /// Call [`Self::read_files`] first.
    pub fn server_config(&self) -> Result<Arc<ServerConfig>, String> {
        let cert = self.cert.as_ref().ok_or("cert_file or cert is missing")?;
        let key = self.key.as_ref().ok_or("key_file or key is missing")?;
        let range = self.min_version.unwrap_or(TlsVersion::Tls12)
            ..=self.max_version.unwrap_or(TlsVersion::Tls13);
        let versions: Vec<_> = [(TlsVersion::Tls12, &TLS12), (TlsVersion::Tls13, &TLS13)]
            .into_iter()
            .filter_map(|(version, protocol)| range.contains(&version).then_some(protocol))
            .collect();
        let verifier = self.client_verifier()?;
        let chain = cert.certificates().map_err(about("cert"))?;
        let key = key.private_key().map_err(about("key"))?;
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&versions)
            .map_err(|_| "min_version is above max_version")?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(about("the certificate and key cannot be used together"))?;
        Ok(Arc::new(config))
    }

    fn client_verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, String> {
        let ca = match (self.client_auth_type, &self.client_ca) {
            (ClientAuth::NoClientCert, None) => return Ok(WebPkiClientVerifier::no_client_auth()),
            (ClientAuth::NoClientCert, Some(_)) => {
                Err("a client CA has no effect without a client_auth_type that verifies")
            }
            (_, None) => Err("this client_auth_type needs client_ca_file or client_ca"),
            (_, Some(ca)) => Ok(ca),
        }?;
        let mut roots = RootCertStore::empty();
        for authority in ca.certificates().map_err(about("client_ca"))? {
            roots.add(authority).map_err(about("client_ca"))?;
        }
        let mut verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
        if self.client_auth_type == ClientAuth::VerifyClientCertIfGiven {
            verifier = verifier.allow_unauthenticated();
        }
        verifier.build().map_err(|error| error.to_string())
    }
}

/// Returns a function that formats an error about `subject`.
pub(super) fn about<E: Display>(subject: &str) -> impl FnOnce(E) -> String {
    move |error| format!("{subject}: {error}")
}

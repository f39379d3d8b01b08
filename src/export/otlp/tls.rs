//! The certificates for a receiver.

use std::path::Path;

use rustls::{ClientConfig, RootCertStore};

use super::variables::{OtlpConfigError, Variable, Variables};
use crate::tls::{self, Pem, PemError};

const MAX_FILE_MIB: u64 = 4;

/// Holds the files' paths and not their content, so that renewed certificates can be read again.
pub(super) struct TlsFiles {
    endpoint: Variable,
    authority: Option<Variable>,
    /// The client's certificate and key.
    identity: Option<(Variable, Variable)>,
}

impl TlsFiles {
    /// `None` for a plain connection.
    pub fn from_variables(
        variables: Variables,
        signal: &str,
        endpoint: Variable,
        secure: bool,
    ) -> Result<Option<Self>, OtlpConfigError> {
        let get = |setting| variables.exporter(signal, setting);
        let identity = match (get("CLIENT_CERTIFICATE")?, get("CLIENT_KEY")?) {
            (Some(alone), None) => {
                return Err(alone.error("needs OTEL_EXPORTER_OTLP_CLIENT_KEY too"));
            }
            (None, Some(alone)) => {
                return Err(alone.error("needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE too"));
            }
            (certificate, key) => certificate.zip(key),
        };
        let tls = Self {
            endpoint,
            authority: get("CERTIFICATE")?,
            identity,
        };
        if secure {
            tls.load()?;
        }
        Ok(secure.then_some(tls))
    }

    pub fn is_mutual(&self) -> bool {
        self.identity.is_some()
    }

    pub fn load(&self) -> Result<ClientConfig, OtlpConfigError> {
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.endpoint.error(error))?
            .with_root_certificates(self.roots()?);
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let secret = load_pem(key, Pem::private_key)?;
        let chain = load_pem(certificate, Pem::certificates)?;
        builder
            .with_client_auth_cert(chain, secret)
            .map_err(|error| {
                key.error(format!(
                    "cannot be used with {}: {error}",
                    certificate.value
                ))
            })
    }

    fn roots(&self) -> Result<RootCertStore, OtlpConfigError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(file) => load_pem(file, Pem::certificates)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        match &self.authority {
            _ if !roots.is_empty() => Ok(roots),
            Some(file) => Err(file.error(format!("{} holds no usable certificate", file.value))),
            None => Err(self.endpoint.error(
                "uses TLS, but this system has no root certificates; install them or set OTEL_EXPORTER_OTLP_CERTIFICATE",
            )),
        }
    }
}

fn load_pem<T>(
    file: &Variable,
    parse: fn(&Pem) -> Result<T, PemError>,
) -> Result<T, OtlpConfigError> {
    let pem =
        Pem::read(Path::new(""), &file.value, MAX_FILE_MIB).map_err(|error| file.error(error))?;
    parse(&pem).map_err(|error| file.error(format!("{} {error}", file.value)))
}

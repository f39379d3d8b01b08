//! The OTLP resource and scope, which identify this node and this program.

use std::collections::BTreeMap;

use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;

use super::variables::{OtlpConfigError, Variables};

pub(super) fn instrumentation_scope() -> InstrumentationScope {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME"))
        .with_version(env!("CARGO_PKG_VERSION"))
        .build()
}

/// The SDK's own detector is not used: it does not percent-decode, and silently skips bad entries.
pub(super) fn resource(variables: Variables, node_name: &str) -> Result<Resource, OtlpConfigError> {
    let host = rustix::system::uname();
    let defaults = [
        ("service.name", env!("CARGO_PKG_NAME")),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("service.instance.id", node_name),
        ("host.name", &*host.nodename().to_string_lossy()),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()));
    let mut attributes = BTreeMap::from(defaults);
    if let Some(node) = variables.get("NODE_NAME")? {
        // In a pod the kernel's host name is the pod's.
        attributes.insert("host.name".into(), node.value.clone());
        attributes.insert("k8s.node.name".into(), node.value);
    }
    if let Some(given) = variables.get("OTEL_RESOURCE_ATTRIBUTES")? {
        for (key, value) in given.pairs()? {
            attributes.insert(key.into(), String::from_utf8_lossy(&value).into());
        }
    }
    if let Some(name) = variables.get("OTEL_SERVICE_NAME")? {
        attributes.insert("service.name".into(), name.value);
    }
    let attributes = attributes
        .into_iter()
        .map(|(key, value)| KeyValue::new(key, value));
    Ok(Resource::builder_empty()
        .with_attributes(attributes)
        .build())
}

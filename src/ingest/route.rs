//! The ingest routes. Each is `/v1/` and its name.

use strum::{EnumString, IntoStaticStr, VariantNames};

#[derive(Debug, Clone, Copy, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Route {
    Devices,
    Pressure,
    Fragmentation,
    Pools,
    Reports,
    Ooms,
    Jobs,
    Heartbeats,
}

impl Route {
    pub fn at(path: &str) -> Option<Self> {
        path.strip_prefix("/v1/")?.parse().ok()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().copied()
    }
}

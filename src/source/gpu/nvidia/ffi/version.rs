//! The driver's version, on which some layouts and field numbers depend.

use std::sync::OnceLock;

use nvml_wrapper::Nvml;

/// A process loads one library, which works with one version of the driver.
static LOADED: OnceLock<DriverVersion> = OnceLock::new();

/// The first two numbers of a version such as 580.82.07.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverVersion(pub u32, pub u32);

impl DriverVersion {
    pub fn remember(nvml: &Nvml) {
        let text = nvml.sys_driver_version().unwrap_or_default();
        let mut numbers = text.split('.').map(str::parse);
        if let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) {
            LOADED.get_or_init(|| Self(major, minor));
        }
    }

    /// `None` before [`Self::remember`], or if the driver did not give its version.
    pub fn loaded() -> Option<Self> {
        LOADED.get().copied()
    }
}

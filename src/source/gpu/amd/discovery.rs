//! Finds the cards. The kernel serves these files from memory, without waking a card.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::sensors::hwmon_folder;
use crate::model::gpu::{GpuIdentity, PciAddress, Vendor};
use crate::model::status::SourceProblem;
use crate::model::text::one_line;
use crate::source::files;

const MAX_NAME_BYTES: usize = 96;

pub(super) struct SysfsCard {
    /// `/sys/class/drm/cardN/device`
    pub folder: PathBuf,
    pub pci: PciAddress,
    /// The card's names in `/dev/dri`.
    pub nodes: Vec<String>,
    unique_id: Option<String>,
    /// Vendor and device, such as `1002:687F`.
    pci_id: Option<String>,
}

/// The cards, sorted by PCI address.
pub(super) fn cards(sysfs: &Path) -> Result<Vec<SysfsCard>, SourceProblem> {
    let drm = sysfs.join("class/drm");
    let names = match files::names(&drm) {
        Ok(names) => names,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => {
            let problem = SourceProblem::failed(format!("cannot list {}: {error}", drm.display()));
            return Err(problem.remedy("point --path.sysfs at a readable mount of the host's /sys"));
        }
    };
    // The other entries are render nodes and connectors, such as `card0-DP-1`.
    let is_card = |name: &String| {
        name.strip_prefix("card")
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let mut found: Vec<_> = (names.filter(is_card))
        .filter_map(|name| SysfsCard::read(drm.join(name).join("device")))
        .collect();
    found.sort_by(|one, other| (one.pci, &one.folder).cmp(&(other.pci, &other.folder)));
    found.dedup_by_key(|card| card.pci);
    Ok(found)
}

impl SysfsCard {
    fn read(folder: PathBuf) -> Option<Self> {
        let uevent = files::text(folder.join("uevent")).ok()?;
        if files::value(&uevent, "DRIVER=") != Some("amdgpu") {
            return None;
        }
        let is_id =
            |id: &String| u64::from_str_radix(id, 16).is_ok_and(|id| id != 0 && id != u64::MAX);
        Some(Self {
            pci: PciAddress::parse(files::value(&uevent, "PCI_SLOT_NAME=")?)?,
            nodes: files::names(folder.join("drm")).map_or(Vec::new(), Vec::from_iter),
            unique_id: files::text(folder.join("unique_id")).ok().filter(is_id),
            pci_id: files::value(&uevent, "PCI_ID=").map(str::to_owned),
            folder,
        })
    }

    /// The card's unique id, or its PCI address if the id is missing or shared, as among virtual
    /// functions.
    pub fn id(&self, all: &[Self]) -> String {
        let with_same_id = all.iter().filter(|card| card.unique_id == self.unique_id);
        let own = self.unique_id.clone().filter(|_| with_same_id.count() == 1);
        own.unwrap_or_else(|| self.pci.to_string())
    }

    pub fn identity(&self, id: String, index: u32, sysfs: &Path) -> GpuIdentity {
        let text = |path: PathBuf| {
            let text = one_line(&files::text(path).ok()?, MAX_NAME_BYTES);
            Some(text).filter(|text| !text.is_empty())
        };
        // Only server cards report a product name.
        let model = text(self.folder.join("product_name"))
            .or_else(|| Some(one_line(self.pci_id.as_ref()?, MAX_NAME_BYTES)));
        // Only an APU has a northbridge.
        let rail = hwmon_folder(&self.folder).and_then(|hwmon| text(hwmon.join("in1_label")));
        GpuIdentity {
            model: model.unwrap_or_default(),
            pci: Some(self.pci),
            driver_version: text(sysfs.join("module/amdgpu/version")),
            unified_memory: rail.as_deref() == Some("vddnb"),
            ..GpuIdentity::new(Vendor::Amd, id, index)
        }
    }
}

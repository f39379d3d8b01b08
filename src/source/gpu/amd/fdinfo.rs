//! Parses `/proc/PID/fdinfo/FD` of an open DRM file.

use crate::model::gpu::PciAddress;
use crate::source::files::value;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct DrmClient {
    pub pci: PciAddress,
    /// The same for every copy of the descriptor, in any process.
    pub id: u64,
    /// Bytes resident in the card's own memory.
    pub vram: Option<u64>,
}

impl DrmClient {
    pub fn parse(text: &str) -> Option<Self> {
        let driver = value(text, "drm-driver:");
        if driver.is_some_and(|driver| driver != "amdgpu") {
            return None;
        }
        // The last key in each list is the one that Linux used before 5.19.
        let first = |keys: &[&str]| keys.iter().find_map(|key| value(text, key));
        Some(Self {
            pci: PciAddress::parse(first(&["drm-pdev:", "pdev:"])?)?,
            id: first(&["drm-client-id:", "pasid:"])?.parse().ok()?,
            vram: first(&["drm-resident-vram:", "drm-memory-vram:", "vram mem:"]).and_then(bytes),
        })
    }
}

fn bytes(size: &str) -> Option<u64> {
    let (number, unit) = size.split_once(' ').unwrap_or((size, ""));
    let unit = match unit {
        "" => 1,
        "KiB" | "kB" => 1 << 10,
        "MiB" => 1 << 20,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vram(lines: &str) -> Option<u64> {
        let head = "pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t26\ndrm-pdev:\t0000:03:00.0\n";
        DrmClient::parse(&format!("{head}{lines}")).unwrap().vram
    }

    #[test]
    fn resident_memory_in_every_spelling() {
        assert_eq!(
            vram("drm-total-vram:\t9 MiB\ndrm-resident-vram:\t2 MiB\ndrm-memory-vram:\t2048 KiB"),
            Some(2 << 20)
        );
        assert_eq!(
            vram("drm-memory-gtt: \t8 KiB\ndrm-memory-vram:\t12 KiB"),
            Some(12 << 10)
        );
        assert_eq!(vram("drm-resident-vram:\t100"), Some(100));
        let old = DrmClient::parse("pdev:\t0000:03:00.0\npasid:\t32769\nvram mem:\t4 kB").unwrap();
        assert_eq!((old.id, old.vram), (32769, Some(4096)));
    }

    #[test]
    fn what_cannot_be_read_is_unknown() {
        for lines in [
            "",
            "drm-resident-vram:\t3 pages",
            "drm-resident-vram:\t18446744073709551615 MiB",
        ] {
            assert_eq!(vram(lines), None);
        }
        assert_eq!(
            DrmClient::parse("drm-driver:\ti915\ndrm-client-id:\t1\ndrm-pdev:\t0000:00:02.0"),
            None
        );
        assert_eq!(DrmClient::parse("pos:\t0\nflags:\t02"), None);
    }
}

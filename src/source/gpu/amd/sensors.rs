//! Reads a card's sysfs and hwmon files.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::model::gpu::{
    Clocks, ErrorCounts, GpuDetails, Memory, Pcie, Readings, TemperatureLimits,
};
use crate::source::files;
use crate::source::gpu::scale::{PERCENT, Scale, scale};

const MILLIDEGREES: Scale = scale(-60e3..=200e3, 1.0, 1e3);
const MICROWATTS: Scale = scale(0.0..=4e9, 1.0, 1e6);
const MICROJOULES: Scale = scale(0.0..=1e19, 1.0, 1e6);
const HERTZ: Scale = scale(0.0..=2e10, 1.0, 1.0);
const FAN_DUTY: Scale = scale(0.0..=255.0, 1.0, 255.0);
/// The errors of a driver that is resetting the card or has lost it. A missing sensor gives others.
const DRIVER_ERRORS: [Errno; 6] = [
    Errno::PERM,
    Errno::BUSY,
    Errno::NODEV,
    Errno::IO,
    Errno::TIME,
    Errno::TIMEDOUT,
];
const MAX_LANES: u64 = 32;
const MAX_MEMORY_BYTES: u64 = 1 << 44;
/// The transfer rates of PCIe generations 1 to 6, in GT/s.
const PCIE_RATES: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];

pub(super) fn hwmon_folder(device: &Path) -> Option<PathBuf> {
    let folder = device.join("hwmon");
    let names = files::names(&folder).ok()?;
    Some(folder.join(names.filter(|name| name.starts_with("hwmon")).min()?))
}

/// Where a card's sensors are. The paths stay valid while the driver is bound to the card.
#[derive(Debug, Default)]
pub(super) struct SensorPaths {
    hwmon: Option<PathBuf>,
    /// The N of `tempN_input`.
    gpu_sensor: Option<u8>,
    memory_sensor: Option<u8>,
}

impl SensorPaths {
    pub fn of(device: &Path) -> Self {
        let Some(hwmon) = hwmon_folder(device) else {
            return Self::default();
        };
        let labels = [1, 2, 3].map(|n| (n, files::text(hwmon.join(format!("temp{n}_label"))).ok()));
        let labelled = |wanted| {
            let found = labels.iter().find(|(_, label)| label.as_deref() == wanted);
            found.map(|&(sensor, _)| sensor)
        };
        Self {
            // Newer server cards have no edge sensor, and old cards have one sensor without a
            // label.
            gpu_sensor: (labelled(Some("edge")).or(labelled(Some("junction"))))
                .or(labelled(None).filter(|&n| n == 1)),
            memory_sensor: labelled(Some("mem")),
            hwmon: Some(hwmon),
        }
    }
}

/// Reads one sample's files, and counts the successes and the implausible values.
pub(super) struct Sensors<'a> {
    device: &'a Path,
    paths: &'a SensorPaths,
    files_read: u32,
    pub implausible: u64,
    /// The latest of the `DRIVER_ERRORS`.
    driver_error: Option<io::Error>,
}

impl<'a> Sensors<'a> {
    pub fn new(device: &'a Path, paths: &'a SensorPaths) -> Self {
        Self {
            device,
            paths,
            files_read: 0,
            implausible: 0,
            driver_error: None,
        }
    }

    /// Unlike a sensor, these files can be read without keeping the card awake.
    pub fn memory(&mut self) -> Option<Memory> {
        let (used, total) = self.usage("mem_info_vram")?;
        Some(Memory {
            total,
            used,
            free: total - used,
            reserved: None,
        })
    }

    /// The error is the reason why the card is down.
    pub fn readings(&mut self, memory: Option<Memory>) -> Result<Readings, String> {
        self.files_read = 0;
        let shader_clock = self.clock("freq1_input", "pp_dpm_sclk");
        let mut readings = Readings {
            memory,
            memory_busy: self.scaled(self.device.join("mem_busy_percent"), &PERCENT),
            temperature: self.temperature(self.paths.gpu_sensor, "input"),
            memory_temperature: self.temperature(self.paths.memory_sensor, "input"),
            power: (self.watts("power1_average")).or_else(|| self.watts("power1_input")),
            energy: self.hwmon("energy1_input", &MICROJOULES),
            clocks: clocks(shader_clock, self.clock("freq2_input", "pp_dpm_mclk")),
            ..Readings::default()
        };
        readings.utilization.general = self.scaled(self.device.join("gpu_busy_percent"), &PERCENT);
        match (self.files_read, &self.driver_error) {
            (0, Some(error)) => Err(format!(
                "its driver refuses every sensor, as during a reset: {error}"
            )),
            (0, None) if memory.is_none() => Err("none of its files can be read".into()),
            _ => Ok(readings),
        }
    }

    pub fn details(&mut self) -> GpuDetails {
        let (bar_used, bar_total) = self.usage("mem_info_vis_vram").unzip();
        let max_clocks = clocks(self.max_clock("pp_dpm_sclk"), self.max_clock("pp_dpm_mclk"));
        let mut details = GpuDetails {
            power_limit: self.watts("power1_cap"),
            max_clocks,
            temperature_limits: TemperatureLimits {
                max: None,
                slowdown: self.temperature(self.paths.gpu_sensor, "crit"),
                shutdown: self.temperature(self.paths.gpu_sensor, "emergency"),
                memory_max: self.temperature(self.paths.memory_sensor, "crit"),
            },
            fans: vec![self.hwmon("pwm1", &FAN_DUTY)],
            bar1_used: bar_used,
            bar1_total: bar_total,
            // Not `pcie_bw`, which takes a second to answer.
            pcie: Pcie {
                generation: self.generation("current_link_speed"),
                max_generation: self.generation("max_link_speed"),
                width: self.lanes("current_link_width"),
                max_width: self.lanes("max_link_width"),
                replays: self.count("pcie_replay_count"),
                ..Pcie::default()
            },
            ..GpuDetails::default()
        };
        details.memory_health.ecc = self.memory_errors();
        details
    }

    fn text(&mut self, path: PathBuf) -> Option<String> {
        match files::text(path) {
            Ok(text) => {
                self.files_read += 1;
                Some(text).filter(|text| !text.is_empty())
            }
            Err(error) => {
                if Errno::from_io_error(&error).is_some_and(|errno| DRIVER_ERRORS.contains(&errno))
                {
                    self.driver_error = Some(error);
                }
                None
            }
        }
    }

    fn plausible<T>(&mut self, value: Option<T>) -> Option<T> {
        self.implausible += u64::from(value.is_none());
        value
    }

    fn scaled(&mut self, path: PathBuf, scale: &Scale) -> Option<f64> {
        let raw = self.text(path)?.parse().ok();
        self.plausible(raw.and_then(|raw| scale.convert(raw)))
    }

    fn hwmon(&mut self, file: &str, scale: &Scale) -> Option<f64> {
        self.scaled(self.paths.hwmon.as_ref()?.join(file), scale)
    }

    fn count(&mut self, file: &str) -> Option<u64> {
        let count = self.text(self.device.join(file))?.parse().ok();
        self.plausible(count.filter(|&count| count != u64::MAX))
    }

    /// Used and total bytes.
    fn usage(&mut self, pool: &str) -> Option<(u64, u64)> {
        let total = self
            .count(&format!("{pool}_total"))
            .filter(|&total| total > 0)?;
        let used = self.count(&format!("{pool}_used"))?;
        self.plausible((used <= total && total <= MAX_MEMORY_BYTES).then_some((used, total)))
    }

    // Firmware reports 0 for a temperature, power or clock that it does not measure.

    fn temperature(&mut self, sensor: Option<u8>, what: &str) -> Option<f64> {
        self.hwmon(&format!("temp{}_{what}", sensor?), &MILLIDEGREES)
            .filter(|&degrees| degrees != 0.0)
    }

    fn watts(&mut self, file: &str) -> Option<f64> {
        self.hwmon(file, &MICROWATTS).filter(|&watts| watts > 0.0)
    }

    fn clock(&mut self, sensor: &str, table: &str) -> Option<f64> {
        let measured = self.hwmon(sensor, &HERTZ).filter(|&hertz| hertz > 0.0);
        measured.or_else(|| {
            let mut levels = self.clock_levels(table).into_iter();
            levels.find_map(|(hertz, is_current)| is_current.then_some(hertz))
        })
    }

    fn max_clock(&mut self, table: &str) -> Option<f64> {
        let levels = self.clock_levels(table).into_iter();
        levels.map(|(hertz, _)| hertz).reduce(f64::max)
    }

    fn clock_levels(&mut self, table: &str) -> Vec<(f64, bool)> {
        let table = self.text(self.device.join(table)).unwrap_or_default();
        (table.lines().filter_map(parse_clock_level))
            .filter(|&(hertz, _)| hertz != 0.0)
            .filter_map(|level| self.plausible(HERTZ.convert(level.0).map(|_| level)))
            .collect()
    }

    /// The file holds a rate such as `8.0 GT/s PCIe`, or `Unknown`.
    fn generation(&mut self, file: &str) -> Option<u32> {
        let text = self.text(self.device.join(file))?;
        let rate: f64 = text.split(' ').next()?.parse().ok()?;
        (1..)
            .zip(PCIE_RATES)
            .find_map(|(generation, known)| (known == rate).then_some(generation))
    }

    /// A card without a link of its own reports a width of 0, or a maximum width of 255.
    fn lanes(&mut self, file: &str) -> Option<u32> {
        let lanes = self.count(file).filter(|lanes| ![0, 255].contains(lanes))?;
        self.plausible((lanes <= MAX_LANES).then_some(lanes as u32))
    }

    /// The memory controller's `ue: 0` and `ce: 0`, on cards with ECC.
    fn memory_errors(&mut self) -> ErrorCounts {
        let text = self
            .text(self.device.join("ras/umc_err_count"))
            .unwrap_or_default();

        ErrorCounts {
            corrected: files::number_after(&text, "ce:"),
            uncorrected: files::number_after(&text, "ue:"),
        }
    }
}

/// Parses a line such as `1: 991Mhz *` into hertz and whether it is the current level.
fn parse_clock_level(line: &str) -> Option<(f64, bool)> {
    let (megahertz, rest) = line.split_once(':')?.1.split_once(['M', 'm'])?;
    let megahertz: f64 = megahertz.trim().parse().ok()?;
    Some((megahertz * 1e6, rest.contains('*')))
}

/// The shader clock drives both compute and graphics.
fn clocks(shader: Option<f64>, memory: Option<f64>) -> Clocks {
    Clocks {
        sm: shader,
        graphics: shader,
        memory,
        video: None,
    }
}

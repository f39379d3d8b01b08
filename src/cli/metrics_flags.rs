//! The flags that choose which series are exported.

use clap::builder::BoolishValueParser;

use crate::export::dcgm::DcgmView;
use crate::export::name_pattern::NamePattern;
use crate::export::selection::{Filter, Selection};
use crate::metrics::collect::Grouping;
use crate::metrics::{catalog, preset};

#[derive(Debug, clap::Args)]
pub(super) struct MetricsFlags {
    /// Start from every series, or from those that the rules and the Fleet and Usage dashboards read
    #[arg(
        long = "metrics.preset",
        env = "VRAMSCOPE_METRICS_PRESET",
        value_name = "NAME",
        default_value = "full"
    )]
    preset: PresetName,
    /// Export only the families whose whole name matches, or add them to the minimal preset; may be repeated
    #[arg(
        long = "metrics.include",
        env = "VRAMSCOPE_METRICS_INCLUDE",
        value_name = "REGEX"
    )]
    include: Vec<NamePattern>,
    /// Leave out the families whose whole name matches; may be repeated
    #[arg(
        long = "metrics.exclude",
        env = "VRAMSCOPE_METRICS_EXCLUDE",
        value_name = "REGEX"
    )]
    exclude: Vec<NamePattern>,
    /// Fold process ids and per-rank sources into their workload, as the minimal preset does
    #[arg(long = "metrics.by-workload", env = "VRAMSCOPE_METRICS_BY_WORKLOAD", value_parser = BoolishValueParser::new())]
    by_workload: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum PresetName {
    Full,
    Minimal,
}

impl MetricsFlags {
    /// Also removes from `dcgm` the families that are not selected.
    pub fn into_selection(mut self, mut dcgm: Option<&mut DcgmView>) -> Selection {
        self.include.retain(|pattern| !pattern.is_empty());
        self.exclude.retain(|pattern| !pattern.is_empty());
        self.warn_of_unused_patterns(dcgm.as_deref());
        let is_minimal = self.preset == PresetName::Minimal;
        let grouping = match self.by_workload || is_minimal {
            true => Grouping::ByWorkload,
            false => Grouping::ByProcess,
        };
        let filter = Filter {
            preset: is_minimal.then_some(preset::MINIMAL),
            include: self.include,
            exclude: self.exclude,
        };
        let selection = Selection::new(&filter, grouping, dcgm.as_deref_mut());
        if dcgm.is_some_and(|view| view.names().next().is_none()) {
            log::warn!(
                "no DCGM family is served: --metrics.include and --metrics.exclude apply to them too"
            );
        }
        selection
    }

    fn warn_of_unused_patterns(&self, dcgm: Option<&DcgmView>) {
        for (flag, patterns) in [("include", &self.include), ("exclude", &self.exclude)] {
            for pattern in patterns {
                let mut of_dcgm = dcgm.into_iter().flat_map(DcgmView::names);
                if !catalog::all().any(|metric| pattern.matches(&metric.prometheus_name()))
                    && !of_dcgm.any(|name| pattern.matches(name))
                {
                    log::warn!(
                        "--metrics.{flag} '{pattern}' matches no family: it must match a whole name, as 'hw_gpu_.*' does"
                    );
                }
            }
        }
    }
}

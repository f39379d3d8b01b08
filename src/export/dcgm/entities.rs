//! DCGM's entities: each NVIDIA GPU or, under MIG, each of its GPU instances.

use crate::export::text_format::LabelPairs;
use crate::metrics::catalog::gpu::device::{INFO, PCI_BUS_ID};
use crate::metrics::catalog::gpu::mig;
use crate::metrics::catalog::labels::{
    DEVICE, HW_ID, HW_MODEL, HW_VENDOR, MIG_GPU_INSTANCE, MIG_PROFILE,
};
use crate::metrics::catalog::workloads::ALLOCATION;
use crate::metrics::catalog::{Label, Metric};
use crate::metrics::frame::{Frame, Labels, Sample};
use crate::model::gpu::Vendor;

pub(super) type LabelFilter<'a> = &'a [(Label, &'a str)];

const POD_LABELS: [(&str, Label); 3] = [
    ("container", "k8s.container.name"),
    ("namespace", "k8s.namespace.name"),
    ("pod", "k8s.pod.name"),
];

pub(super) struct DcgmEntity<'a> {
    frame: &'a Frame,
    info: &'a Labels,
    instance: Option<&'a Labels>,
}

pub(super) fn find_all(frame: &Frame) -> Vec<DcgmEntity<'_>> {
    let mut entities = Vec::new();
    for info in frame.samples(&INFO).iter().map(|sample| &sample.labels) {
        if info.get(HW_VENDOR) != Some(Vendor::Nvidia.name()) {
            continue;
        }
        let entity = |instance| DcgmEntity {
            frame,
            info,
            instance,
        };
        let samples = entity(None).gpu_samples(&mig::INFO);
        let mut instances: Vec<_> = samples.map(|sample| &sample.labels).collect();
        instances.sort_by_key(|labels| labels.get(MIG_GPU_INSTANCE));
        instances.dedup_by_key(|labels| labels.get(MIG_GPU_INSTANCE));
        if instances.is_empty() {
            entities.push(entity(None));
        }
        entities.extend(instances.into_iter().map(Some).map(entity));
    }
    entities
}

impl<'a> DcgmEntity<'a> {
    pub fn gpu_samples(&self, metric: &Metric) -> impl Iterator<Item = &'a Sample> + use<'a> {
        let uuid = self.info.get(HW_ID);
        (self.frame.samples(metric).iter()).filter(move |sample| sample.labels.get(HW_ID) == uuid)
    }

    /// The whole GPU's value, which each of its instances repeats.
    pub fn gpu_value(&self, metric: &Metric, filter: LabelFilter) -> Option<f64> {
        find_value(self.gpu_samples(metric), filter)
    }

    /// The value from `mig` if this entity is a MIG instance, else from `gpu`.
    pub fn own_value(&self, gpu: &Metric, mig: &Metric, filter: LabelFilter) -> Option<f64> {
        let metric = if self.instance.is_some() { mig } else { gpu };
        find_value(self.own_samples(metric), filter)
    }

    fn own_samples(&self, metric: &Metric) -> impl Iterator<Item = &'a Sample> + use<'a> {
        let id = self.instance_label(MIG_GPU_INSTANCE);
        self.gpu_samples(metric)
            .filter(move |sample| sample.labels.get(MIG_GPU_INSTANCE) == id)
    }

    fn instance_label(&self, label: Label) -> Option<&'a str> {
        self.instance?.get(label)
    }

    /// A label of `vramscope_gpu_info`, as DCGM spells its value.
    pub fn info(&self, label: Label) -> Option<String> {
        let value = self.info.get(label)?;
        if label != PCI_BUS_ID {
            return Some(value.to_owned());
        }
        // DCGM writes the domain with eight digits, and the whole address in upper case.
        Some(format!("{:0>16}", value.to_ascii_uppercase()))
    }

    pub fn device_labels(&self) -> LabelPairs {
        // In 1c.3g.40gb, the prefix 1c belongs to the compute instance and not to the GPU instance.
        let profile = self.instance_label(MIG_PROFILE);
        let profile = profile.and_then(|profile| profile.rsplit("c.").next());
        let instance_id = self.instance_label(MIG_GPU_INSTANCE);
        let device = self.info(DEVICE).map(|index| format!("nvidia{index}"));
        let labels = [
            ("gpu", self.info(DEVICE)),
            ("UUID", self.info(HW_ID)),
            ("pci_bus_id", self.info(PCI_BUS_ID)),
            ("device", device),
            ("modelName", self.info(HW_MODEL)),
            ("GPU_I_PROFILE", profile.map(str::to_owned)),
            ("GPU_I_ID", instance_id.map(str::to_owned)),
        ];
        labels
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .collect()
    }

    /// If pods share a device, names only one of them, as dcgm-exporter does, so sums stay correct.
    pub fn pod_labels(&self) -> LabelPairs {
        let holder = self.own_samples(&ALLOCATION).next();
        let label = |(name, native): (&str, Label)| {
            Some((name.to_owned(), holder?.labels.get(native)?.to_owned()))
        };
        POD_LABELS.into_iter().filter_map(label).collect()
    }
}

fn find_value<'a>(
    mut samples: impl Iterator<Item = &'a Sample>,
    filter: LabelFilter,
) -> Option<f64> {
    let found = samples.find(|sample| {
        let mut wanted = filter.iter();
        wanted.all(|&(label, value)| sample.labels.get(label) == Some(value))
    });
    Some(found?.value)
}

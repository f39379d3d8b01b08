//! The catalogue of metrics, the collectors, and the frame of samples that they fill.

pub(crate) mod catalog;
pub(crate) mod collect;
pub(crate) mod frame;
pub(crate) mod preset;

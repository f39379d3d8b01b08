//! NVIDIA's compute-sanitizer: memcheck, racecheck, initcheck and synccheck.

mod classify;
mod frame;
mod text;
mod xml;

pub(super) use text::ComputeParser;
pub(super) use xml::ComputeXml;

//! Choosing which series are exported.

mod by_workload;
mod filters;

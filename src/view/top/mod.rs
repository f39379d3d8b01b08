//! What `vramscope top` shows. Each section makes lines of text from the [`readings::Readings`];
//! `screen` puts a page of them on a terminal, and `plain` prints them all.

mod charts;
mod gpu_columns;
mod gpus;
mod health;
mod holders;
mod lists;
pub(crate) mod navigation;
mod overview;
pub(crate) mod plain;
pub(crate) mod readings;
pub(crate) mod screen;
mod table;
#[cfg(test)]
mod tests;
mod text;
pub(crate) mod trends;

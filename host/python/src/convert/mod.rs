//! Keyword arguments as settings and options, and results as records.

#[expect(unsafe_code, reason = "it calls C functions that are given by their addresses")]
pub mod device;
pub mod keywords;
pub mod records;

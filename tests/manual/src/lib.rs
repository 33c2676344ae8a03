//! The README's example runs as a test. The other pages' tests are in `tests`.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

//! Groups, windows and fields.

pub mod collective;
pub mod fields;
pub mod group;
#[expect(unsafe_code, reason = "a window shows its memory, or is made of a buffer")]
pub mod window;

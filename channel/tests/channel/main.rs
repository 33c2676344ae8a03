//! The channel's formats, and its sessions over streams in memory.

mod frames;
mod keys;
mod names;
mod sessions;

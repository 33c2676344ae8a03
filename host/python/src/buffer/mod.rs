//! The memory of Python objects, and regions as Python objects: the buffer protocol, DLPack and CUDA arrays.

#![expect(unsafe_code, reason = "these protocols pass raw pointers")]

pub mod column;
pub mod cuda_array;
pub mod dlpack;
pub mod export;
pub mod layout;
pub mod streams;
pub mod view;

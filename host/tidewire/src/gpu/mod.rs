//! NVIDIA GPUs, through the CUDA driver's library, which is loaded when it is first needed.
//!
//! Bytes that no NIC can move are copied on a GPU's streams through *stages*, which are buffers in pinned host memory or
//! in a *share*: device memory that two processes have open through CUDA IPC.

mod allocation;
mod context;
mod driver;
mod mark;
mod shares;
mod slots;
mod stages;
mod survey;

pub use mark::StreamMark;
pub use survey::{GpuInfo, Registration, gpus};

pub(crate) use allocation::{Allocation, Found, GpuRange, OwnedAllocation, is_on_gpu};
pub(crate) use stages::{StagedMemory, Stages};

//! The environment variables, read once.

use std::env;
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::time::Duration;

use crate::report::fatal;

/// The most GPUs, which is as many as have a PCI bus number.
pub const GPUS_MAX: usize = 15;

/// A GPU's physical number, which `CUDA_VISIBLE_DEVICES` does not change.
pub type Gpu = usize;

pub struct Settings {
    /// The GPU behind each ordinal.
    pub visible: Vec<Gpu>,
    pub version: u32,
    pub delay: Duration,
    pub trace: bool,
    pub dma_buf: bool,
    pub host_alloc: bool,
    pub ipc: bool,
    pub peer_access: bool,
    pub peer_memory: bool,
    pub rdma: bool,
}

pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(read)
}

fn read() -> Settings {
    let list = env::var("CUDA_MODEL_REFUSE").unwrap_or_default();
    let refused: Vec<_> = list.split(',').filter(|word| !word.is_empty()).collect();
    let known = ["dma_buf", "host_alloc", "ipc", "peer_access", "peer_memory", "rdma"];
    if !refused.iter().all(|word| known.contains(word)) {
        fatal(format_args!("CUDA_MODEL_REFUSE is '{list}': give any of {}", known.join(",")));
    }
    let has = |feature| !refused.contains(&feature);
    Settings {
        visible: visible(number("CUDA_MODEL_GPUS", 1, 0..=GPUS_MAX as u32) as usize),
        version: number("CUDA_MODEL_VERSION", 12080, 11000..=99999),
        delay: Duration::from_micros(number("CUDA_MODEL_DELAY_US", 200, 0..=u32::MAX).into()),
        trace: number("CUDA_MODEL_TRACE", 0, 0..=1) == 1,
        dma_buf: has("rdma") && has("dma_buf"),
        host_alloc: has("host_alloc"),
        ipc: has("ipc"),
        peer_access: has("peer_access"),
        peer_memory: has("rdma") && has("peer_memory"),
        rdma: has("rdma"),
    }
}

fn number(name: &str, default: u32, range: RangeInclusive<u32>) -> u32 {
    let Ok(text) = env::var(name) else { return default };
    text.parse().ok().filter(|value| range.contains(value)).unwrap_or_else(|| {
        let (least, most) = range.into_inner();
        fatal(format_args!("{name} is '{text}': give a number from {least} to {most}"))
    })
}

/// The GPUs in `CUDA_VISIBLE_DEVICES`. The list ends at its first entry that is no GPU or that
/// repeats one.
fn visible(gpus: usize) -> Vec<Gpu> {
    let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") else { return (0..gpus).collect() };
    let mut visible = Vec::new();
    for entry in list.split(',') {
        match entry.trim().parse() {
            Ok(gpu) if gpu < gpus && !visible.contains(&gpu) => visible.push(gpu),
            _ => break,
        }
    }
    visible
}

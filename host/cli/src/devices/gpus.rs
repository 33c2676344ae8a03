//! The GPUs' part of the report.

use crate::printable;
use serde_json::{Value, json};
use tidewire::cuda::{self, GpuInfo, Registration};
use tidewire::devices::Diagnosis;

/// This machine's GPUs, or why they cannot be listed.
pub struct Gpus(Result<Vec<GpuInfo>, String>);

impl Gpus {
    pub fn find(diagnosis: &Diagnosis) -> Self {
        let mut nics = Vec::from_iter(diagnosis.chosen.iter().map(|it| it.port.device.as_str()));
        nics.sort_unstable();
        nics.dedup();
        Self(cuda::gpus(&nics).map_err(|error| error.to_string()))
    }

    /// Nothing, on a machine that has none.
    pub fn text(&self) -> String {
        let lines = match &self.0 {
            Ok(gpus) if gpus.is_empty() => return String::new(),
            Ok(gpus) => gpus.iter().map(line).collect(),
            Err(error) => vec![error.clone()],
        };
        lines.iter().fold("\nGPUs\n".into(), |text, line| text + "  " + &printable(line) + "\n")
    }

    pub fn add_to(&self, report: &mut Value) {
        let gpu = |gpu: &GpuInfo| {
            json!({
                "ordinal": gpu.ordinal,
                "name": gpu.name,
                "pci_address": gpu.pci_address.to_string(),
                "nearest_nics": gpu.nearest_nics,
                "registration": gpu.registration.to_string(),
            })
        };
        report["gpus"] = self.0.iter().flatten().map(gpu).collect();
        report["gpu_error"] = json!(self.0.as_ref().err());
    }
}

fn line(gpu: &GpuInfo) -> String {
    let GpuInfo { ordinal, name, pci_address, nearest_nics, .. } = gpu;
    let nics = match &nearest_nics[..] {
        [] => "no NIC is known to be near".into(),
        nics => format!("nearest to {}", nics.join(", ")),
    };
    let way = match gpu.registration {
        Registration::DmaBuf => "registered as a dma-buf",
        Registration::PeerMemory => "registered through the peer-memory module",
        _ if nearest_nics.is_empty() => "staged through pinned host memory",
        _ => {
            "staged through pinned host memory, since there are no dma-bufs and nvidia-peermem is not loaded"
        }
    };
    format!("{ordinal}  {name} at {pci_address}: {nics}; {way}")
}

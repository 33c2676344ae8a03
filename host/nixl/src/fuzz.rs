//! The entry for fuzz targets.

use crate::metadata::{read_address, read_notification, signature};
use tidewire::Descriptor;

/// Reads `bytes` as each thing that comes from another agent, and has an agent load them as its peer's region. It
/// dials no address that they hold. Returns how many of the three were accepted.
pub fn fuzz_metadata(bytes: &[u8]) -> usize {
    thread_local! {
        static AGENT: crate::agent::Agent = {
            let settings = [("listen", "127.0.0.1"), ("drivers", "shm")];
            crate::agent::Agent::new(b"fuzz", settings).expect("an engine starts")
        };
    }
    let address = read_address(bytes).inspect(|address| {
        assert_eq!(read_address(address.to_string().as_bytes()).ok(), Some(*address));
    });
    let notification = read_notification(bytes).inspect(|(agent, message)| {
        assert_eq!([&signature(agent).expect("it has fitted"), *message].concat(), bytes);
    });
    let range = crate::layout::BasicDesc { address: 4096, length: 4096, device: 0 };
    let region = AGENT.with(|agent| {
        agent.import(b"fuzz", range, Descriptor::from(bytes)).map(|id| agent.forget(id))
    });
    [address.is_ok(), notification.is_some(), region.is_ok()].map(usize::from).iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidewire::{Engine, Rights};

    #[test]
    fn damaged_metadata_causes_no_panic() {
        let engine = Engine::new().unwrap();
        let region = engine.allocate(4096, Rights::all()).unwrap();
        let address = engine.address().to_string();
        let samples = [address.as_bytes(), region.descriptor().as_bytes(), b"\x01\0ahi"];
        assert_eq!(samples.map(fuzz_metadata), [1, 0, 1]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = samples[rng.usize(..samples.len())].to_vec();
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            bytes.truncate(rng.usize(..2 * bytes.len()));
            assert!(fuzz_metadata(&bytes) <= 1, "{bytes:?}");
        }
    }
}

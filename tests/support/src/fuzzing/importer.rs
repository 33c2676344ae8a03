//! What must hold for any bytes that are given as an address or a descriptor.

use crate::PATIENCE;
use tidewire::{Address, Descriptor, Driver, EndpointId, Error, Region, Rights, Worker};

/// A worker that is its own peer.
pub struct Importer {
    worker: Worker,
    endpoint: EndpointId,
    region: Region,
}

impl Importer {
    #[expect(clippy::new_without_default, reason = "it connects, which a default should not")]
    pub fn new() -> Self {
        let drivers = [Driver::Loopback, Driver::Shm, Driver::Tcp];
        let mut worker = Worker::builder().drivers(drivers).build().unwrap();
        let endpoint = worker.connect(worker.address()).unwrap();
        worker.wait_connected(endpoint, PATIENCE).unwrap();
        let region = worker.allocate(4096, Rights::all()).unwrap();
        Self { worker, endpoint, region }
    }

    /// Reads `bytes` as text, as a descriptor, and as the bits in which a descriptor differs from a
    /// good one, whose owner nobody could guess. Returns how many of these were imported.
    pub fn check(&mut self, bytes: &[u8]) -> usize {
        let text = String::from_utf8_lossy(bytes);
        if let Ok(address) = text.parse::<Address>() {
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
        let mut damaged = self.region.descriptor().as_bytes().to_vec();
        damaged.resize(damaged.len().max(bytes.len()), 0);
        damaged.iter_mut().zip(bytes).for_each(|(byte, flips)| *byte ^= flips);

        let descriptors = [text.parse().ok(), Some(bytes.into()), Some(damaged[..].into())];
        descriptors.iter().flatten().filter(|descriptor| self.imports(descriptor)).count()
    }

    fn imports(&mut self, descriptor: &Descriptor) -> bool {
        assert_eq!(&descriptor.to_string().parse::<Descriptor>().unwrap(), descriptor);
        match self.worker.import(self.endpoint, descriptor) {
            Ok(remote) => self.worker.release(remote).map(|()| true).unwrap(),
            Err(Error::Refused(_)) => false,
            Err(error) => panic!("{error}"),
        }
    }
}

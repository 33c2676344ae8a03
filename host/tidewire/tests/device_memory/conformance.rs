//! The drivers' conformance suite, with every region at addresses that the CPU cannot access.

use tidewire::Rights;
use tidewire_conformance::{HeapMemory, Registration, Rig, Side, suite};
use tidewire_mlx5::Mlx5;
use tidewire_test_support::device_memory::DeviceAddresses;
use tidewire_test_support::rdma::{Rail, RailPair};
use tidewire_verbs::Verbs;

struct OnDevice<R>(RailPair<R>);

impl<R: Rail> Rig for OnDevice<R> {
    type Near = R;
    type Far = R;
    type Guard = (tidewire_verbs::Registration, DeviceAddresses);

    fn near(&mut self) -> &mut R {
        &mut self.0.near
    }

    fn far(&mut self) -> &mut R {
        &mut self.0.far
    }

    fn register(
        &mut self,
        side: Side,
        memory: &HeapMemory,
        rights: Rights,
    ) -> Registration<Self::Guard> {
        let device = if side == Side::Near { &self.0.near } else { &self.0.far }.device();
        // SAFETY: the suite drops the guard before the memory, which is never lent out.
        let guard = unsafe {
            let addresses = DeviceAddresses::onto(memory.address(), memory.length());
            let start = addresses.address() as *mut u8;
            (device.register(start, memory.length(), start as u64, rights).unwrap(), addresses)
        };
        Registration { address: guard.1.address(), keys: guard.0.keys(), guard }
    }
}

suite!(
    #[ignore = "needs the NIC model"]
    mlx5,
    OnDevice::<Mlx5>(RailPair::for_suite())
);
suite!(
    #[ignore = "needs the NIC model"]
    verbs,
    OnDevice::<Verbs>(RailPair::for_suite())
);

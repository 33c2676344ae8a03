//! A node's regions, as its rails, its worker and its peers know them.

use std::cell::RefCell;

use tidewire_core::memory::{Keys, Rights};
use tidewire_core::{Error, RegionId, RegionInfo, Traits, descriptor_bytes};

use super::rail::network;
use super::{Environment, Node};
use crate::history::{Actor, Area, AreaId, Claim, History, TracedMemory};
use crate::plan::AreaPlan;

/// A region that is, or once was, registered.
pub struct Region {
    /// Its name in the history.
    pub area: AreaId,
    /// Its name to its worker.
    pub id: RegionId,
    /// What peers import.
    pub descriptor: Vec<u8>,
    keys: Vec<Keys>,
}

impl Region {
    /// The secret of every region. A node that lies knows it.
    pub const SECRET: u64 = u64::from_le_bytes(*b"secret..");

    /// Registers the memory of a node's bounce buffers, if it has any, which may hold anything.
    pub(super) fn of_buffers(
        history: &RefCell<History>,
        node: &mut Node<'_>,
        rights: Rights,
    ) -> Option<Self> {
        let length = node.plan.bounce.map(|(count, buffer_bytes)| count * buffer_bytes)?;
        let region =
            Self::register(history, node, AreaPlan { rights, ..AreaPlan::KEYED }, length.into());
        let claim = Claim { bytes: vec![0; length as usize], scratch: true, ..Claim::default() };
        history.borrow_mut().areas[region.area.0].add(claim);
        Some(region)
    }

    /// Registers a region. Every rail gets all of its rights, so that an atomic in the wrong domain
    /// reaches memory, where a checker sees it.
    pub(super) fn register(
        history: &RefCell<History>,
        node: &mut Node<'_>,
        plan: AreaPlan,
        length: u64,
    ) -> Self {
        let areas = &mut history.borrow_mut().areas;
        let area = AreaId(areas.len());
        areas.push(Area::new(plan, length));
        let AreaPlan { keyed, rights, traits, atomics, far_rails } = plan;
        let address = area.address();
        let memory_of = |actor| TracedMemory { area, actor };
        let relaxed = traits.contains(Traits::RELAXED);
        let ports = (0..).zip(&node.ports).filter(|_| keyed);
        let keys = ports.map(|(rail, &port)| {
            let memory = memory_of(Actor::Rail(rail));
            network(|network| {
                let keys = network.register(port, memory, address, length, rights, relaxed);
                keys.inspect(|&keys| {
                    if traits.contains(Traits::DEVICE) {
                        network.set_device(port, keys, area.0 as u32);
                    }
                })
            })
        });
        let keys: Vec<_> = keys.collect::<Result<_, _>>().expect("the network has room");
        let info = RegionInfo { address, length, rights, traits, atomics };
        let id = node.worker.register(memory_of(Actor::Cpu), info, &keys, Self::SECRET);
        let id = id.expect("the plan has room");
        let far: Vec<_> = (0..u8::BITS as u16).filter(|rail| far_rails >> rail & 1 != 0).collect();
        node.worker.set_far_rails(id, &far).expect("the node has these rails");
        let mut buffer = vec![0; descriptor_bytes(node.ports.len())];
        let descriptor = node.worker.describe(id, &mut buffer).expect("it is registered").to_vec();
        Self { area, id, descriptor, keys }
    }

    pub(super) fn deregister(&self, env: &Environment, node: &mut Node<'_>) -> Result<(), Error> {
        node.worker.deregister(self.id)?;
        // A rendezvous of a peer's that waits for a buffer can now be refused.
        node.is_asleep = false;
        for (&port, &keys) in node.ports.iter().zip(&self.keys) {
            network(|network| network.deregister(port, keys));
        }
        let history = &mut *env.history.borrow_mut();
        let now = history.note(format_args!("area {} is deregistered", self.area.0));
        history.areas[self.area.0].revoked = Some(now);
        Ok(())
    }
}

//! A peer that lies. The second node is the liar, and the first must come to no harm.

mod forged;
mod random;

use tidewire_core::driver::{Driver, Mode, Payload, Queue, Work};
use tidewire_sim::{Region, World};

/// Sends a message on one of the liar's lanes, behind the back of its core.
fn inject(world: &mut World<'_>, rank: usize, header: &[u8], payload_bytes: usize) {
    let liar = &mut world.nodes[1];
    let (_, lane) = liar.lanes[rank];
    let (port, payload) = (&mut liar.worker.rails()[0].port, vec![0xee; payload_bytes]);
    let mut queue = port.queue(lane).unwrap();
    if queue.post(Work::Send { header, payload: Payload::Bytes(&payload) }, Mode::empty()).is_ok() {
        queue.ring();
    }
}

/// The first byte of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Put = 1,
    Get = 2,
    FetchAdd = 3,
    RendezvousPut = 5,
    RendezvousGet = 6,
    Probe = 7,
    Reply = 8,
    Completion = 9,
    Notification = 10,
    Credit = 12,
    Completions = 13,
}

/// A header that asks for an access to a region, with room for any operands.
fn asking(kind: Kind, region: &Region, offset: u64, length: u32) -> Vec<u8> {
    let (request, handle, operands) = ([0; 8], &region.descriptor[11..19], [1; 12]);
    let (secret, offset) = (&region.descriptor[39..47], offset.to_le_bytes());
    [&[kind as u8][..], &request, handle, secret, &offset, &length.to_le_bytes(), &operands]
        .concat()
}

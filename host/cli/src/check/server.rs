//! The side that is tested against. It has one region at a time, and does as it is asked.

use crate::ends::{Link, PATIENCE};
use crate::pattern::pattern;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::time::Instant;
use tidewire::{EndpointId, Pinning, Region, RegionOptions};

/// The length of every region: several slices, and several bounce buffers.
pub const LENGTH: u64 = 1 << 20;
/// The word at the end of a region, which a put sets behind a fence.
pub const FLAG: u64 = LENGTH - 8;
/// A digest has a number for each part of a region, so that it tells where two differ.
pub const PART_BYTES: usize = 64 << 10;
/// How many notifications are echoed, which is more than an endpoint has credit for.
pub const NOTES: u64 = 40;
/// What an endpoint says to become the guest.
pub const PASSWORD: &[u8] = b"guest";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegionKind {
    Direct,
    Unpinned,
    Revocable,
}

impl RegionKind {
    pub fn options(self, link: &Link) -> RegionOptions {
        match self {
            Self::Direct => link.region_options(),
            Self::Unpinned => link.region_options().pinning(Pinning::Never),
            Self::Revocable => link.region_options().revocable(),
        }
    }
}

/// Each is answered with nothing, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckRequest {
    /// Replace the region with one of zeros, and answer with its descriptor.
    Expose(RegionKind),
    /// Fill it with this seed's pattern.
    Fill(u64),
    /// Answer with its digest.
    Digest,
    /// Answer with the digest that it has at the moment when its flag gets this value.
    Watch(u64),
    /// Take [`NOTES`] notifications, and send them back.
    Echo,
    /// Answer, and then take the endpoint that sends the [`PASSWORD`] as the guest, and answer again.
    Admit,
    /// Revoke the guest, and at once fill the region with this seed's pattern.
    Revoke(u64),
}

/// Any change to one word of a part changes the part's number.
pub fn digest(bytes: &[u8]) -> Vec<u64> {
    let mix = |sum: u64, word: &[u8; 8]| {
        (sum ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    };
    bytes.chunks(PART_BYTES).map(|part| part.as_chunks().0.iter().fold(1, mix)).collect()
}

pub fn serve(link: &mut Link) -> Result<()> {
    let mut server = Server::new(link);
    while let Some(request) = server.link.request()? {
        server.answer(request)?;
    }
    Ok(())
}

pub struct Server<'a> {
    pub link: &'a mut Link,
    region: Option<Region>,
    guest: Option<EndpointId>,
}

impl<'a> Server<'a> {
    pub const fn new(link: &'a mut Link) -> Self {
        Self { link, region: None, guest: None }
    }

    pub fn region(&self) -> Result<&Region> {
        self.region.as_ref().context("the client has asked for no region")
    }

    /// Replaces the region, and returns the new one's descriptor.
    pub fn expose(&mut self, kind: RegionKind) -> Result<String> {
        if let Some(old) = self.region.take() {
            self.link.worker.deregister(&old)?;
        }
        let options = kind.options(self.link);
        let region = self.link.allocate(LENGTH as usize, options)?;
        Ok(self.region.insert(region).descriptor().to_string())
    }

    pub fn answer(&mut self, request: CheckRequest) -> Result<()> {
        match request {
            CheckRequest::Expose(kind) => {
                let descriptor = self.expose(kind)?;
                return self.link.send(&descriptor);
            }
            CheckRequest::Digest => return self.link.send(&digest(&self.region()?.to_vec()?)),
            CheckRequest::Watch(flag) => {
                let bytes = self.watch(flag)?;
                return self.link.send(&digest(&bytes));
            }
            CheckRequest::Fill(seed) => self.region()?.write(0, &pattern(seed, LENGTH))?,
            CheckRequest::Echo => {
                let notes: Result<Vec<_>> = (0..NOTES).map(|_| self.link.receive_bytes()).collect();
                notes?.iter().try_for_each(|note| self.link.send_bytes(note))?;
            }
            CheckRequest::Admit => {
                self.link.send(&())?;
                self.guest = Some(self.link.admit(PASSWORD)?);
            }
            CheckRequest::Revoke(seed) => {
                let refill = pattern(seed, LENGTH);
                self.link.worker.revoke(self.guest.take().context("there is no guest")?)?;
                self.region()?.write(0, &refill)?;
            }
        }
        self.link.send(&())
    }

    /// Copies the region as soon as the flag is set, from the end, where late bytes are likeliest.
    fn watch(&mut self, flag: u64) -> Result<Vec<u8>> {
        let (mut bytes, mut word, started) = (vec![1; LENGTH as usize], [0; 8], Instant::now());
        for look in 1_u64.. {
            self.region()?.read(FLAG, &mut word)?;
            if u64::from_le_bytes(word) == flag {
                break;
            }
            if !self.link.worker.progress() && look.is_multiple_of(64) {
                ensure!(self.link.is_up() && started.elapsed() < PATIENCE, "the flag never came");
                std::thread::yield_now();
            }
        }
        for (index, part) in bytes.chunks_mut(PART_BYTES).enumerate().rev() {
            self.region()?.read((index * PART_BYTES) as u64, part)?;
        }
        Ok(bytes)
    }
}

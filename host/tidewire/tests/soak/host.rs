//! The thread that gives each guest a region, and looks at what the guest has written there.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{process, thread};
use tidewire::{EndpointId, Engine, Error, Event, OwnedNotification, Region};
use tidewire_test_support::target::{KINDS, region_of};

/// A region has this much data, and then two words.
pub const DATA_BYTES: u64 = 256 << 10;
/// The word for atomics.
pub const COUNTER: u64 = DATA_BYTES;
/// The word in which the host counts the notifications that it has checked.
pub const RECEIPTS: u64 = DATA_BYTES + 8;

/// What a notification asks of the host.
#[derive(Clone, Copy)]
pub enum GuestRequest {
    /// To publish a new region under this number, in place of the guest's last.
    Region(u64),
    /// To check that the region's data has this digest.
    Check(u64),
    /// To drop the region.
    Leave,
}

impl GuestRequest {
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Region(name) => [&[0][..], &name.to_le_bytes()].concat(),
            Self::Check(digest) => [&[1][..], &digest.to_le_bytes()].concat(),
            Self::Leave => Vec::new(),
        }
    }

    fn decode(bytes: &[u8]) -> Self {
        let Some((&kind, value)) = bytes.split_first() else { return Self::Leave };
        [Self::Region, Self::Check][usize::from(kind)](u64::from_le_bytes(
            value.try_into().unwrap(),
        ))
    }
}

pub fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

struct Published {
    name: String,
    region: Region,
    receipts: u64,
}

struct Host {
    engine: Engine,
    regions: HashMap<EndpointId, Published>,
}

/// Serves until the process ends, and ends it if anything is wrong.
pub fn start(engine: &Engine) {
    let mut host = Host { engine: engine.clone(), regions: HashMap::new() };
    thread::spawn(move || {
        _ = catch_unwind(AssertUnwindSafe(|| host.serve()));
        process::exit(1);
    });
}

impl Host {
    fn serve(&mut self) {
        loop {
            match self.engine.wait_notification(Duration::from_millis(50)) {
                Err(Error::TimedOut(_)) => {}
                notice => self.grant(&notice.unwrap()),
            }
            while let Some(event) = self.engine.event() {
                if let Event::Disconnected { endpoint, .. } = event {
                    self.withdraw(endpoint);
                }
            }
        }
    }

    fn grant(&mut self, notice: &OwnedNotification) {
        let guest = notice.peer().id();
        // What a killed guest has sent can be read after the news of its end.
        if notice.peer().has_ended() {
            return;
        }
        match GuestRequest::decode(notice.bytes()) {
            GuestRequest::Region(number) => {
                self.withdraw(guest);
                let (name, kind) = (number.to_string(), KINDS[number as usize % KINDS.len()]);
                let region = region_of(&self.engine, kind, RECEIPTS + 8);
                self.engine.publish(&name, &region).unwrap();
                self.regions.insert(guest, Published { name, region, receipts: 0 });
            }
            GuestRequest::Check(expected) => {
                let published = self.regions.get_mut(&guest).unwrap();
                let found = digest(&published.region.to_vec().unwrap()[..DATA_BYTES as usize]);
                assert_eq!(found, expected, "a notification has come without its data");
                published.receipts += 1;
                published.region.write(RECEIPTS, &published.receipts.to_ne_bytes()).unwrap();
            }
            GuestRequest::Leave => self.withdraw(guest),
        }
    }

    fn withdraw(&mut self, guest: EndpointId) {
        if let Some(published) = self.regions.remove(&guest) {
            assert!(self.engine.unpublish(&published.name));
        }
    }
}

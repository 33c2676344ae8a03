//! The model's pseudo-random choices. They follow from `NIC_MODEL_SEED`.

use fastrand::Rng;

use crate::settings::settings;
use crate::span::Payload;

pub struct RandomChoices {
    /// It is apart from `damage`, whose choices must not depend on how often the thread has run.
    stalls: Rng,
    damage: Rng,
    transfers: u64,
    /// Which transfer of the current `NIC_MODEL_DAMAGE_ONE_IN` is damaged.
    victim: u64,
}

impl RandomChoices {
    pub fn should_stall(&mut self) -> bool {
        const STALLS_ONE_IN: u32 = 8;
        self.stalls.u32(..STALLS_ONE_IN) == 0
    }

    /// Changes one byte of the payload of a WRITE or a READ, if it is that transfer's turn.
    pub fn damage(&mut self, payload: Payload) -> Payload {
        let Some(period) = settings().damage_one_in.filter(|_| payload.bytes() != 0) else {
            return payload;
        };
        let turn = self.transfers % period;
        self.transfers += 1;
        if turn == 0 {
            self.victim = self.damage.u64(..period.get());
        }
        if turn != self.victim {
            return payload;
        }
        let mut bytes = payload.to_vec();
        bytes[self.damage.usize(..payload.bytes())] ^= self.damage.u8(1..);
        Payload::Bytes(bytes)
    }
}

impl Default for RandomChoices {
    fn default() -> Self {
        let mut damage = Rng::with_seed(settings().seed);
        Self { stalls: damage.fork(), damage, transfers: 0, victim: 0 }
    }
}

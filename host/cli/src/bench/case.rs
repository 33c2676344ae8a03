//! What one measurement is.

use crate::settings::{SIZE_BYTES_MAX, show_size};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use tidewire::Driver;

pub const DEPTH_MAX: u64 = 1024;
/// The most blocks in all the batches that are under way.
pub const BLOCKS_MAX: u64 = 1 << 15;
/// Each byte of a ping-pong's last [ball](Case::ball_bytes).
pub const LAST_BALL: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    #[value(alias = "write")]
    Put,
    #[value(alias = "read")]
    Get,
    Fadd,
    Cswap,
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Put, Self::Get, Self::Fadd, Self::Cswap];

    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::Fadd | Self::Cswap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[value(alias = "lat")]
    Latency,
    #[value(alias = "bw")]
    Rate,
}

/// An [`Op`] or a [`Mode`], as its flag takes it.
pub fn name(value: impl fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub const fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    pub op: Op,
    pub mode: Mode,
    /// Of an operation, or of a batch's block.
    pub size: u64,
    /// The blocks in each batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u64>,
    /// How many operations or batches are under way.
    pub depth: u64,
    pub bidirectional: bool,
    /// How many operations or batches are due each second, if the load is paced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paced_per_s: Option<f64>,
}

impl Case {
    /// Refuses what is past a limit, whether it comes from flags or from a client.
    pub fn check(self) -> Result<()> {
        let Self { size, depth, .. } = self;
        let blocks = self.blocks();
        ensure!(
            (1..=SIZE_BYTES_MAX).contains(&size.saturating_mul(blocks)),
            "an operation or a batch has from 1 byte to 1 GiB, not {blocks} × {}",
            show_size(size)
        );
        ensure!(
            (1..=DEPTH_MAX).contains(&depth) && blocks * depth <= BLOCKS_MAX,
            "--batch times --depth is at most {BLOCKS_MAX}, not {blocks} × {depth}"
        );
        ensure!(
            !self.op.is_atomic() || self.batch.is_none(),
            "a batch has no atomics, so use --batch with put or get"
        );
        ensure!(!self.op.is_atomic() || size == 8, "fadd and cswap work on 8 bytes");
        ensure!(
            !self.bidirectional || self.mode == Mode::Rate,
            "--bidirectional measures rates, so leave out --mode latency"
        );
        if let Some(rate) = self.paced_per_s {
            ensure!(
                (0.1..=1e10).contains(&rate),
                "--rate must come to between 0.1 and 1e10 operations a second, and is {rate:.1e} for {self}"
            );
        }
        Ok(())
    }

    pub fn blocks(self) -> u64 {
        self.batch.unwrap_or(1)
    }

    /// The bytes of one operation or batch.
    pub fn span(self) -> u64 {
        self.size * self.blocks()
    }

    pub fn is_ping_pong(self) -> bool {
        (self.op, self.mode, self.batch) == (Op::Put, Mode::Latency, None)
            && self.paced_per_s.is_none()
    }

    /// A region's atomics all go through its owner's first rail.
    pub const fn takes_any_rail(self) -> bool {
        !self.op.is_atomic()
    }

    pub fn is_get(self) -> bool {
        self.op == Op::Get
    }

    pub fn has_latency(self) -> bool {
        self.mode == Mode::Latency || self.paced_per_s.is_some()
    }

    /// Whether it moves enough bytes for their rate to matter.
    pub fn has_bandwidth(self) -> bool {
        self.mode == Mode::Rate && !self.op.is_atomic()
    }

    /// The length of the *ball*: the end of a ping-pong's message, of which the receiver waits for
    /// every byte. The bytes of a put land in any order, so the ball is either the whole message, or
    /// its last byte, which follows the rest behind a fence.
    pub fn ball_bytes(self, driver: Driver) -> u64 {
        // Up to here, reading the message costs less than a fence may: a second put on shm, and
        // elsewhere a round trip.
        let whole_bytes_max = match driver {
            Driver::Shm => 64,
            Driver::Tcp => 64 << 10,
            _ => 4 << 10,
        };
        match self.size {
            _ if !self.is_ping_pong() => 0,
            size if size <= whole_bytes_max => size,
            _ => 1,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} at {}", name(self.op), name(self.mode), show_size(self.size))
    }
}

//! What the coordinator and the members say to each other.
//!
//! They work in *steps*. All measurements of a step are set up and checked, and then timed at once. Each measurement
//! has a number of its own.

use crate::bench::Row;
use crate::ends::Port;
use serde::{Deserialize, Serialize};

/// What a member says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    pub version: String,
    pub rank: usize,
    pub size: usize,
    pub host: String,
    /// Its RDMA ports, or the interfaces that stand for them.
    pub ports: Vec<Port>,
}

/// A port of `None` leaves the choice of the driver to the member.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered with [`Reply::Listening`], or with the error in [`Reply::Done`].
    Serve { number: usize, port: Option<String> },
    /// Answered with [`Reply::Ready`] if the check passes, and always with [`Reply::Done`].
    Lead { number: usize, port: Option<String>, address: String },
    /// Begin the timed parts.
    Go,
    /// Answered with [`Reply::Idle`], which shows that the member is still there.
    EndStep,
    /// The run is over, or has no place for this member for this reason.
    Dismiss(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Join(Introduction),
    Listening { number: usize, address: String },
    Ready { number: usize },
    Done { number: usize, outcome: Result<Box<Row>, String> },
    Idle,
}

//! The rings that the CPU shares with the device: a send queue (SQ), a receive queue (RQ), a shared
//! receive queue (SRQ) and a completion queue (CQ).

pub(crate) mod cq;
pub(crate) mod rq;
pub(crate) mod sq;
#[cfg(feature = "dv")]
pub(crate) mod srq;

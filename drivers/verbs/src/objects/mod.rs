//! Owners of the verbs objects. Each keeps alive the objects that it depends on.
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`device`] | The protection domain (PD), and memory regions (MRs) |
//! | [`pinned`] | The MRs that the driver allocates for itself |
//! | [`events`] | A completion queue (CQ), and the channel of its events |
//! | [`srq`] | The shared receive queue (SRQ), and its buffers |
//! | [`cq_pool`] | All of a rail's CQs, whose [`sizes`] fit the device |
//! | [`qp`] | A queue pair (QP), which a [`qp_factory`] has created |

pub(crate) mod cq_pool;
pub(crate) mod device;
pub(crate) mod events;
pub(crate) mod pinned;
pub(crate) mod qp;
pub(crate) mod qp_factory;
pub(crate) mod sizes;
pub(crate) mod srq;

//! What two lanes tell each other over the control channel, so that their drivers can connect them.

pub mod gid;
pub mod rc;
pub mod tcp;

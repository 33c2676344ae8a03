//! The fast path: a native operation of one piece, on an endpoint where nothing is in its way.
//!
//! It is only a shortcut. Whatever it declines, errors included, takes the general path. What it
//! posts goes into the endpoint's [log](crate::endpoint::Log), unless the driver does it at once.
//! [`post`] fills the log, [`finish`] empties it, and [`spill`] hands it to the general path.

/// Gives the value of an option, or checks a condition, and else declines. A branch that is known
/// to be rare keeps the compiler from merging tests and from spilling registers ahead of it.
macro_rules! need {
    (Some($option:expr)) => {
        match $option {
            Some(value) => value,
            None => return $crate::worker::express::decline(),
        }
    };
    ($condition:expr) => {
        if !$condition {
            return $crate::worker::express::decline();
        }
    };
}

mod finish;
mod post;
mod spill;

pub(super) use finish::finish;
pub(super) use post::{fence, flush, post, ring};
pub(super) use spill::spill;

#[cold]
#[inline(always)]
const fn decline<T>() -> Option<T> {
    None
}

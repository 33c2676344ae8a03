//! The outcome of a case that does not apply.

use std::fmt;

/// Why a case does not apply to a rig.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped(String);

impl Skipped {
    pub(crate) fn unless(applies: bool, reason: fmt::Arguments<'_>) -> Outcome {
        if applies { Ok(()) } else { Err(Self(reason.to_string())) }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

pub(crate) type Outcome = Result<(), Skipped>;

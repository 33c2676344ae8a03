//! The names under which peers find this side's regions.

use tidewire_channel::names::{Question, check_name};
use tidewire_core::{Error, RegionId};

pub(crate) type Entry<'a> = Option<(&'a [u8], RegionId)>;

pub(crate) struct Names<'a>(pub &'a mut [Entry<'a>]);

impl<'a> Names<'a> {
    pub fn retain(&mut self, is_kept: impl Fn(RegionId) -> bool) {
        self.0.iter_mut().for_each(|entry| _ = entry.take_if(|(_, region)| !is_kept(*region)));
    }

    pub fn publish(&mut self, name: &'a [u8], region: RegionId) -> Result<(), Error> {
        check_name(name)?;
        match self.find(name) {
            Some(other) if other == region => Ok(()),
            Some(_) => Err(Error::Invalid("another region has this name: unpublish that first")),
            None => {
                let full = Error::Invalid(
                    "an engine publishes at most as many names as its limit `regions`",
                );
                *self.0.iter_mut().find(|entry| entry.is_none()).ok_or(full)? =
                    Some((name, region));
                Ok(())
            }
        }
    }

    pub fn unpublish(&mut self, name: &[u8]) -> bool {
        self.0.iter_mut().any(|entry| entry.take_if(|(it, _)| *it == name).is_some())
    }

    /// The region that a peer asks for. Firmware offers none by address.
    pub fn answer(&self, question: &[u8]) -> Option<RegionId> {
        let Question::Name(name) = Question::decode(question)? else { return None };
        self.find(name)
    }

    fn find(&self, name: &[u8]) -> Option<RegionId> {
        self.0.iter().flatten().find(|(it, _)| *it == name).map(|&(_, region)| region)
    }
}

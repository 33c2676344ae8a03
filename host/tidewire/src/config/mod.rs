//! Every setting, as a method of [`Builder`] and as text.
//!
//! One table serves the environment, the flags, the bindings and the manual.

mod builder;
mod driver;
mod environment;
mod net;
mod rails;
mod table;
mod text;

pub use builder::Builder;
pub use driver::Driver;
pub use text::{parse_bytes, parse_socket, parse_time};

pub(crate) use net::{NetSettings, SharedToken};
pub(crate) use rails::RailSettings;

use crate::{Error, Result};
use environment::apply_environment;
use tidewire_channel::address::unquoted;

/// A setting that [`Builder::set`] takes, and that the environment can give.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its name, such as `gid_index`.
    pub name: &'static str,
    /// The method of [`Builder`] that sets it.
    pub method: &'static str,
    /// What it does.
    pub meaning: &'static str,
    /// The values that it takes, besides `auto`.
    pub accepts: &'static str,
    /// What `auto` stands for.
    pub default: &'static str,
    apply: fn(Builder, &str) -> Option<Builder>,
}

impl Setting {
    /// Every setting.
    pub const ALL: &[Self] = table::ALL;

    /// Its environment variable, such as `TIDEWIRE_GID_INDEX`.
    pub fn variable(&self) -> String {
        format!("TIDEWIRE_{}", self.name.to_ascii_uppercase())
    }

    /// Its flag in the command `tidewire`, without the dashes in front. A secret has none, since other users would see
    /// it, and nor has what says where a program of the user's listens.
    pub fn flag(&self) -> Option<String> {
        let has_none = [TOKEN, "listen", "metrics"].contains(&self.name);
        (!has_none).then(|| self.name.replace('_', "-"))
    }

    /// Checks a value without applying it to anything.
    pub fn check(&self, text: &str) -> Result<()> {
        self.apply(Builder::plain(), self.name, text).map(drop)
    }

    fn named(name: &str) -> Result<&'static Self> {
        let wanted = name.trim().replace('-', "_");
        let setting = Self::ALL.iter().find(|setting| setting.name.eq_ignore_ascii_case(&wanted));
        setting.ok_or_else(|| Error::parse(name, "the name of a setting"))
    }

    /// Gives this setting a value. An error names it `source`, which may be its variable.
    fn apply(&self, builder: Builder, source: &str, text: &str) -> Result<Builder> {
        let value = match self.name {
            TOKEN => text,
            _ if text::is_auto(text) => self.default,
            _ => unquoted(text),
        };
        (self.apply)(builder, value).ok_or_else(|| Error::setting(source, text, self.accepts))
    }
}

/// The setting whose value is taken byte for byte.
const TOKEN: &str = "token";

/// Settings as text.
impl Builder {
    /// Gives one of [`Setting::ALL`] a value as a person would type it. An empty one, `auto` and
    /// `-1` restore the default, except that a token is taken as it is. It blocks while the system resolves a host name.
    pub fn set(self, name: &str, text: &str) -> Result<Self> {
        let setting = Setting::named(name)?;
        setting.apply(self, setting.name, text)
    }

    /// Like [`set`](Self::set), but only if the setting's variable gives no value. So a program can have a default of its
    /// own, which its users can still override.
    pub fn set_default(self, name: &str, text: &str) -> Result<Self> {
        let setting = Setting::named(name)?;
        match std::env::var_os(setting.variable()) {
            Some(given) if !text::is_auto(&given.to_string_lossy()) => Ok(self),
            _ => setting.apply(self, setting.name, text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_in_the_table_are_the_builders() {
        let mut plain = Builder::plain();
        plain.rail_settings.has_own_devices = true;
        let reset = |builder: Builder, setting: &Setting| builder.set(setting.name, "").unwrap();
        assert_eq!(
            format!("{:?}", Setting::ALL.iter().fold(plain.clone(), reset)),
            format!("{plain:?}")
        );
    }
}

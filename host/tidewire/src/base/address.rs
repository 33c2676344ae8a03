//! Where a worker can be reached, and the secret that lets a caller in.

use super::quote::cut_secret;
use crate::Error;
use std::fmt;
use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use tidewire_channel::address::{self, AddressError};

/// A worker's one address. Whoever holds it can connect, any number of times, so keep it like a password.
///
/// Its text form is `tw1://IP:PORT/ID/SECRET`. With the id, a worker that has since taken the port is not
/// mistaken for this one. The secret is random, and a caller proves it without sending it. `Display` gives
/// the whole address, and `Debug` leaves the secret out.
///
/// An address without a secret, such as a bare `IP:PORT`, works only where both sides have a
/// [token](crate::Builder::token), or where the listener is [open to all](crate::Builder::open_to_all).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub(crate) address::Address);

impl Address {
    /// Reads an address as people type it: like [`str::parse`], but a host name may stand for the
    /// IP address. The name's first IPv4 address is taken, or else its first.
    ///
    /// It blocks while the system resolves a name, so call it before a worker needs progress.
    pub fn resolve(text: &str) -> Result<Self, Error> {
        Self::read(text, |place| {
            let error =
                || refusal(text, "an address: that is tw1://HOST:PORT/ID/SECRET, or HOST:PORT");
            let found = place.to_socket_addrs().map_err(|cause| match cause.kind() {
                ErrorKind::InvalidInput => error(),
                _ => Error::system(format!("find the host of {:?}", cut_secret(place)), cause),
            })?;
            found.min_by_key(SocketAddr::is_ipv6).ok_or_else(error)
        })
    }

    /// The TCP address of its listener, for control channels and tcp lanes.
    pub const fn socket(&self) -> SocketAddr {
        self.0.socket
    }

    /// The same worker at another TCP address, such as that of a forwarded port.
    #[must_use]
    pub const fn via(self, socket: SocketAddr) -> Self {
        Self(address::Address { socket, ..self.0 })
    }

    /// The address without its secret, which is safe to show, as in a log.
    #[must_use]
    pub const fn without_secret(self) -> Self {
        Self(address::Address { secret: None, ..self.0 })
    }

    /// Parses an address, and leaves its `HOST:PORT` to `locate`.
    fn read(
        text: &str,
        locate: impl FnOnce(&str) -> Result<SocketAddr, Error>,
    ) -> Result<Self, Error> {
        address::Address::read(text, locate)?.map(Self).map_err(|it| refusal(text, it.expected()))
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self(socket.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, out)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, out)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let error = |_| refusal(text, AddressError::Socket.expected());
        Self::read(text, |place| place.parse().map_err(error))
    }
}

fn refusal(text: &str, expected: &'static str) -> Error {
    Error::parse(&cut_secret(text), expected)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Descriptor, Worker};
    use tidewire_channel::address::SCHEME;

    const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75e";
    const WHOLE: &str = "tw1://127.0.0.1:7/00000000000000ab/5ec2e75ec2e75ec2e75ec2e75ec2e75e";

    fn shows_secret(shown: &str) -> bool {
        (0..SECRET.len() - 3).any(|at| shown.contains(&SECRET[at..at + 4]))
    }

    #[test]
    fn the_text_form_reads_back() {
        for text in [WHOLE, "tw1://[::1]:7/ffffffffffffffff", "tw1://127.0.0.1:7"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        let address: Address = WHOLE.parse().unwrap();
        for pasted in [
            format!(" {}\r\n", WHOLE.to_uppercase()),
            format!("\u{feff}\"{WHOLE}\""),
            WHOLE[SCHEME.len()..].into(),
        ] {
            assert_eq!(pasted.parse::<Address>().unwrap(), address, "{pasted}");
        }
        assert_eq!("127.0.0.1:7".parse::<Address>().unwrap(), address.socket().into());
    }

    #[test]
    fn a_host_name_is_resolved() {
        let address = Address::resolve(&WHOLE.replace("127.0.0.1", "localhost")).unwrap();
        assert_eq!(address.to_string(), WHOLE);
        assert_eq!(Address::resolve("[::1]:7").unwrap().to_string(), "tw1://[::1]:7");
        for text in ["localhost", "localhost:port", "localhost:7/ab"] {
            assert!(matches!(Address::resolve(text), Err(Error::Parse { .. })), "{text}");
        }
    }

    #[test]
    fn an_address_that_is_cut_short_or_of_another_version_is_refused() {
        for (text, cause) in [
            ("", "or IP:PORT"),
            ("é", "or IP:PORT"),
            ("tw1://192.0.2.1", "or IP:PORT"),
            ("tw2://192.0.2.1:7", "or IP:PORT"),
            ("tw1://192.0.2.1:7/", "the id"),
            ("tw1://192.0.2.1:7/ab", "the id"),
            (&WHOLE[..WHOLE.len() - 1], "the secret"),
            (&format!("{WHOLE}/"), "the secret"),
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(matches!(error, Error::Parse { .. }), "{text}");
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn debug_leaves_the_secret_out() {
        let shown = format!("{:?}", WHOLE.parse::<Address>().unwrap());
        assert_eq!(shown, "Address(tw1://127.0.0.1:7/00000000000000ab)");
    }

    #[test]
    fn no_error_quotes_the_secret_of_a_mistyped_address() {
        let mut texts = ["\\", " ", "%2F", ""].map(|slash| WHOLE.replace('/', slash)).to_vec();
        texts.push(SECRET.into());
        for at in 0..WHOLE.len() {
            let (front, back) = (&WHOLE[..at], &WHOLE[at + 1..]);
            texts.extend(["", "é", "\n", "/", "://"].map(|typo| format!("{front}{typo}{back}")));
        }
        let errors: Vec<_> = texts.iter().filter_map(|it| it.parse::<Address>().err()).collect();
        assert!(errors.len() > texts.len() / 2);
        for error in errors {
            assert!(!shows_secret(&format!("{error} {error:?}")), "{error}");
        }
    }

    #[test]
    fn no_error_quotes_the_secret_of_an_address_in_the_wrong_place() {
        for error in [
            WHOLE.parse::<Descriptor>().unwrap_err(),
            Worker::builder().set("timeout", WHOLE).unwrap_err(),
            Address::resolve(&WHOLE.replace(":7", "")).unwrap_err(),
        ] {
            let shown = format!("{error} {error:?}");
            assert!(shown.contains("tw1://127.0.0.1") && !shows_secret(&shown), "{shown}");
        }
    }
}

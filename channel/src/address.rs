//! The text of a worker's address: `tw1://IP:PORT/ID/SECRET`.

use core::fmt;
use core::net::SocketAddr;
use core::str::FromStr;
use tidewire_core::WorkerId;

/// How an address begins.
pub const SCHEME: &str = "tw1://";
/// The length of the id in an address.
pub const ID_DIGITS: usize = 16;

/// The random bytes that let a caller in.
pub type Secret = [u8; 16];

/// Where a worker can be reached. `Display` gives the whole address, and `Debug` leaves the secret out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    /// Where its listener is.
    pub socket: SocketAddr,
    /// Its id, so that a worker that has since taken the port is not mistaken for it.
    pub worker: Option<WorkerId>,
    /// Its secret. Only an address with an id has one.
    pub secret: Option<Secret>,
}

/// Which part of a text makes it no address. It quotes nothing, since the text may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the text is not {}", self.expected())]
pub enum AddressError {
    /// The part before the id.
    Socket,
    /// The id.
    Id,
    /// The secret.
    Secret,
}

impl AddressError {
    /// What the text should have been.
    pub const fn expected(self) -> &'static str {
        match self {
            Self::Socket => "an address: that is tw1://IP:PORT/ID/SECRET, or IP:PORT",
            Self::Id => "an address: the id after its port must be 16 hexadecimal digits",
            Self::Secret => "an address: the secret at its end must be 32 hexadecimal digits",
        }
    }
}

impl Address {
    /// Reads an address whose `HOST:PORT` is read by `locate`, which may resolve names. Its error is the outer one.
    pub fn read<E>(
        text: &str,
        locate: impl FnOnce(&str) -> Result<SocketAddr, E>,
    ) -> Result<Result<Self, AddressError>, E> {
        let text = unquoted(text);
        let (place, rest) = split_at_slash(strip_tag(text, SCHEME).unwrap_or(text));
        let mut address = Self::from(locate(place)?);
        let Some((id, secret)) = rest.map(split_at_slash) else { return Ok(Ok(address)) };
        address.worker = from_hex(id).map(u64::from_be_bytes).filter(|&id| id != 0).map(WorkerId);
        address.secret = secret.and_then(from_hex);
        Ok(match (address.worker, address.secret) {
            (None, _) => Err(AddressError::Id),
            (_, None) if secret.is_some() => Err(AddressError::Secret),
            _ => Ok(address),
        })
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self { socket, worker: None, secret: None }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::read(text, |place| place.parse().map_err(|_| AddressError::Socket))?
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{SCHEME}{}", self.socket)?;
        let id = self.worker.map(|id| id.0.to_be_bytes());
        let parts = [id.as_ref().map(|id| &id[..]), self.secret.as_ref().map(|secret| &secret[..])];
        parts.into_iter().flatten().try_for_each(|part| {
            out.write_str("/")?;
            part.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        })
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Address({})", Self { secret: None, ..*self })
    }
}

/// A text without the white space, quotes and invisible marks that come with copying and pasting.
pub fn unquoted(text: &str) -> &str {
    text.trim_matches(|next: char| {
        next.is_whitespace() || matches!(next, '"' | '\'' | '\u{feff}' | '\u{200b}')
    })
}

/// What follows `tag`, in any letter case.
pub fn strip_tag<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    text.split_at_checked(tag.len())
        .filter(|(front, _)| front.eq_ignore_ascii_case(tag))
        .map(|(_, rest)| rest)
}

/// `str::split_once` would bring a searcher and the text of its panics into firmware.
fn split_at_slash(text: &str) -> (&str, Option<&str>) {
    let slash = text.bytes().position(|byte| byte == b'/');
    let halves = slash.and_then(|at| text.split_at_checked(at));
    halves.map_or((text, None), |(front, back)| (front, back.get(1..)))
}

fn from_hex<const N: usize>(digits: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}

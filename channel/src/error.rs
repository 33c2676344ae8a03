//! Why a channel could not be made, or has ended.

use crate::stream::Closed;

/// Why a connection is of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its stream has ended.
    #[error("the stream has ended: the peer has exited, or cannot be reached")]
    Closed,
    /// Bytes came that are no frame, or a frame came that is out of place.
    #[error("the other side does not speak Tidewire's protocol")]
    Malformed,
    /// The listener has turned this side away.
    #[error("in the handshake: {0}")]
    Denied(Denial),
    /// The listener's own proof is wrong.
    #[error(
        "in the handshake: the peer could not prove that it has the token, or the secret of its address"
    )]
    Impostor,
    /// The stream has taken nothing for the timeout, or a message did not fit the send buffer.
    #[error("the peer has stopped reading")]
    Stalled,
}

impl From<Closed> for Error {
    fn from(_: Closed) -> Self {
        Self::Closed
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Bytes that are not in the format, or a frame that is out of place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Error::Malformed)]
pub struct Malformed;

/// Why a listener turns a connection away, in words for the side that dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denial {
    /// Only the listener has a token.
    #[error("the peer asks for a token, and this side has none: set TIDEWIRE_TOKEN")]
    TokenMissing = 1,
    /// Only the dialler has a token.
    #[error("this side has a token, and the peer has none: set TIDEWIRE_TOKEN there too")]
    TokenUnexpected,
    /// The proof is not that of the listener's key.
    #[error(
        "the two sides have different tokens: compare TIDEWIRE_TOKEN on both, and if it is the \
         same, copy the peer's address again"
    )]
    WrongProof,
    /// The channel that the connection is to join does not exist.
    #[error("the peer does not know this channel")]
    NoSuchChannel,
    /// The listener has no free endpoint.
    #[error("the peer has no endpoint to spare: raise its limit `endpoints`")]
    Full,
    /// The listener's accept queue has dropped the connection.
    #[error("the peer had too many callers to wait for this one")]
    TryAgain,
    /// The frames are of another version, or the code of the denial is unknown.
    #[error("the peer does not understand this handshake: compare the releases of both sides")]
    NotUnderstood,
    /// The address had no secret, and the listener needs it.
    #[error(
        "the address has no secret: use the peer's whole address, or else set the same \
         TIDEWIRE_TOKEN on both sides, or TIDEWIRE_OPEN_TO_ALL=on at the peer"
    )]
    SecretMissing,
    /// The address had the wrong secret.
    #[error("the secret in the address is not the peer's: copy its address again")]
    WrongSecret,
    /// The address names another worker.
    #[error("another worker answered at this address")]
    OtherWorker,
}

impl Denial {
    /// Whether a token or an address's secret is missing or wrong.
    pub const fn is_about_key(self) -> bool {
        use Denial::{SecretMissing, TokenMissing, TokenUnexpected, WrongProof, WrongSecret};
        matches!(self, TokenMissing | TokenUnexpected | WrongProof | SecretMissing | WrongSecret)
    }

    pub(crate) const fn from_code(code: u8) -> Self {
        match code {
            1 => Self::TokenMissing,
            2 => Self::TokenUnexpected,
            3 => Self::WrongProof,
            4 => Self::NoSuchChannel,
            5 => Self::Full,
            6 => Self::TryAgain,
            8 => Self::SecretMissing,
            9 => Self::WrongSecret,
            10 => Self::OtherWorker,
            _ => Self::NotUnderstood,
        }
    }
}

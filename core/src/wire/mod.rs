//! What travels between workers. All numbers are little-endian, and readers ignore bytes beyond
//! those that they know, so that every format can grow at its end.

mod completion;
mod control;
mod descriptor;
mod fields;
mod message;

pub use completion::{CompletionFlags, CompletionHeader};
pub use control::{
    ControlMessage, Greeting, GreetingOptions, LaneNews, RailOffer, RailOffers, RailPair, Rails,
};
pub use descriptor::Descriptor;
pub(crate) use descriptor::PartKeys;
pub use fields::Reader;
pub use message::{AccessedRange, Direction, Header, ReplyStatus, ShareHeader};

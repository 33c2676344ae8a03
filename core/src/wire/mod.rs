//! What travels between workers. All numbers are little-endian, and readers ignore bytes beyond
//! those that they know, so that every format can grow at its end.

mod completion;
mod control;
mod cursor;
mod descriptor;
mod message;

pub use completion::{CompletionFlags, CompletionHeader};
pub use control::{ControlMessage, Greeting, LaneNews, RailOffer, RailOffers};
pub use descriptor::Descriptor;
pub use message::{Access, Direction, Header, Status};

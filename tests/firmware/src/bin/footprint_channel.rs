//! An image that is measured, and never run: the control channel alone, with every call of `tidewire-channel` that
//! firmware can make but `Display`. Taking a function's address makes the linker keep it.

#![no_std]
#![no_main]

use tidewire_channel::address::Address;
use tidewire_channel::handshake::Unverified;
use tidewire_channel::lane::{rc, tcp};
use tidewire_channel::names::{Question, import_bundled};
use tidewire_channel::{Incoming, Session};
use tidewire_core::{Error, RemoteId};

type Access = tidewire_channel::access::Access<&'static [u8]>;

fn import(answer: &[u8], import: fn(&[u8]) -> Result<RemoteId, Error>) -> Result<RemoteId, Error> {
    import_bundled(answer, import)
}

struct Calls<const COUNT: usize>([*const (); COUNT]);

// SAFETY: nothing reads it.
unsafe impl<const COUNT: usize> Sync for Calls<COUNT> {}

macro_rules! calls {
    ($($function:expr),* $(,)?) => {
        // This table is the method's and not the channel's, so it has a section of its own.
        #[used]
        #[unsafe(link_section = ".addresses")]
        static CALLS: Calls<{ [$(stringify!($function)),*].len() }> = Calls([$($function as *const ()),*]);
    };
}

calls!(
    <Address as core::str::FromStr>::from_str,
    Access::address,
    Access::credentials,
    Access::demand,
    Incoming::new,
    Incoming::advance,
    Incoming::deny,
    Unverified::verify,
    Session::new,
    Session::dial,
    Session::welcome,
    Session::has_room,
    Session::is_flushed,
    Session::send,
    Session::receive,
    Session::flush,
    Question::encode,
    Question::decode,
    import,
    rc::Address::encode,
    rc::Address::decode,
    rc::Address::check,
    rc::Address::path_to,
    tcp::Ticket::encode,
    tcp::Ticket::decode,
    tcp::Front::new,
    tcp::Front::encode,
    tcp::Front::decode,
    tcp::Front::frame_bytes,
);

#[unsafe(no_mangle)]
extern "C" fn _start() {}

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

//! `CUresult`.

use std::ffi::c_int;
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Status>;

pub const SUCCESS: Status = Status(0);

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(pub const $name: Status = Status($code);)*

        impl Status {
            /// Its name and a description, each with a final NUL.
            pub fn words(self) -> Option<(&'static str, &'static str)> {
                match self {
                    SUCCESS => Some(("CUDA_SUCCESS\0", "the call succeeded\0")),
                    $($name => Some((
                        concat!("CUDA_ERROR_", stringify!($name), "\0"),
                        concat!($text, "\0"),
                    )),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, "an argument is not valid";
    OUT_OF_MEMORY = 2, "there is not enough memory";
    NOT_INITIALIZED = 3, "the driver is not initialised";
    DEINITIALIZED = 4, "the driver is shutting down";
    NO_DEVICE = 100, "there is no GPU";
    INVALID_DEVICE = 101, "the device is not valid";
    INVALID_CONTEXT = 201, "the context is missing or not valid";
    MAP_FAILED = 205, "the memory could not be mapped";
    ALREADY_MAPPED = 208, "the memory is mapped already";
    ECC_UNCORRECTABLE = 214, "memory has an uncorrectable error";
    PEER_ACCESS_UNSUPPORTED = 217, "the GPUs cannot reach each other";
    OPERATING_SYSTEM = 304, "a system call failed";
    INVALID_HANDLE = 400, "the handle is not valid";
    NOT_FOUND = 500, "nothing was found";
    NOT_READY = 600, "the work has not ended";
    ILLEGAL_ADDRESS = 700, "the GPU used an illegal address";
    LAUNCH_TIMEOUT = 702, "a kernel ran for too long";
    CONTEXT_IS_DESTROYED = 709, "the context has been destroyed";
    ASSERT = 710, "an assertion failed on the GPU";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "the memory is pinned already";
    HOST_MEMORY_NOT_REGISTERED = 713, "the memory is not registered";
    LAUNCH_FAILED = 719, "a kernel failed";
    NOT_PERMITTED = 800, "the call is not permitted";
    NOT_SUPPORTED = 801, "the call is not supported";
    UNKNOWN = 999, "the cause is unknown";
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.words() {
            Some((name, _)) => formatter.write_str(name.trim_end_matches('\0')),
            None => write!(formatter, "error {}", self.0),
        }
    }
}

pub fn require(condition: bool, otherwise: Status) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

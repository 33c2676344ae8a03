//! Living beside the interpreter: exceptions, integers, logs, forks, and waiting without the GIL.

pub mod awaiting;
#[expect(unsafe_code, reason = "a fork replaces the queue without taking its lock")]
pub mod deferred;
pub mod errors;
#[expect(unsafe_code, reason = "it hooks forks, and leaves inherited values undropped")]
pub mod fork;
pub mod logs;
pub mod number;
pub mod waiting;

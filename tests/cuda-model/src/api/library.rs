//! `cuInit`, and the functions that work before it.

use super::arguments::Out;
use crate::driver::{initialise, traced};
use crate::settings::settings;
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    traced("cuInit", || require(flags == 0, INVALID_VALUE).and_then(|()| initialise()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> Status {
    traced("cuDriverGetVersion", || version.set(settings().version))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: Status, name: Out<*const u8>) -> Status {
    traced("cuGetErrorName", || describe(name, status.words().map(|words| words.0)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<*const u8>) -> Status {
    traced("cuGetErrorString", || describe(text, status.words().map(|words| words.1)))
}

fn describe(out: Out<*const u8>, text: Option<&'static str>) -> Result {
    out.set(text.map_or(std::ptr::null(), str::as_ptr))?;
    require(text.is_some(), INVALID_VALUE)
}

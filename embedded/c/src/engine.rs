//! Starting an engine, its turns, and the guard around every call.

use crate::arena::Bump;
use crate::arguments::{TextBuffer, give, items, optional_output, output, pointer, room};
use crate::code::tw_code_t::*;
use crate::code::{CallError, tw_code_t};
use crate::mlx5::{DeviceBoard, tw_mlx5_t};
use crate::platform::{Board, tw_platform_t};
use crate::rail::{Either, Rail};
use crate::sizes::{
    TW_MLX5_LANE_BYTES, TW_STORAGE_ALIGN, TW_STREAM_LANE_BYTES, storage_bytes, tw_limits_t,
};
use core::ffi::{c_char, c_void};
use core::fmt::Write;
use core::ptr::NonNull;
use tidewire_core::Arena;
use tidewire_core::driver::{Cause, LaneId};
use tidewire_embedded::mlx5::Slot;
use tidewire_embedded::{Settings, Storage, StreamLane, Streams};

/// cbindgen:ignore
pub(crate) type Engine = tidewire_embedded::Engine<'static, DeviceBoard, Rail>;

/// The state of an engine between two calls, and during one. No other value is an engine's.
const READY: u32 = u32::from_be_bytes(*b"twre");
const IN_CALL: u32 = u32::from_be_bytes(*b"twca");

/// An engine, which lies at the start of its storage.
pub struct tw_engine_t {
    state: u32,
    last_error: Option<CallError>,
    engine: Engine,
}

/// What an engine is started with. It is copied, except for the bytes of the token.
#[repr(C)]
pub struct tw_config_t {
    /// The sizes of its tables.
    pub limits: tw_limits_t,
    /// Its clock, random bytes and streams.
    pub platform: tw_platform_t,
    /// The device that carries its data. If this is null, further streams do, and the peer is a host's tcp driver.
    pub mlx5: *const tw_mlx5_t,
    /// A secret that every peer must prove too. It is optional, and must last as long as the engine.
    pub token: *const u8,
    /// Its length.
    pub token_bytes: usize,
    /// Whether a caller without a token gets in by a bare `IP:PORT`.
    pub is_open_to_all: bool,
    /// Within this time all work ends for a peer that is gone. The default is 10 seconds.
    pub timeout_us: u64,
}

/// Starts an engine in `storage`, which is aligned to `TW_STORAGE_ALIGN` and may hold anything. Its size is at least
/// `TW_STREAM_STORAGE_BYTES` or `TW_MLX5_STORAGE_BYTES` of the limits.
///
/// On failure, the optional buffer `why` gets as much of the reason as fits. There is no call that stops an engine: its
/// storage is free again once all of its endpoints have ended and it is no longer called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_start(
    config: *const tw_config_t,
    storage: *mut c_void,
    storage_bytes: usize,
    engine: *mut *mut tw_engine_t,
    why: *mut c_char,
    why_capacity: usize,
) -> tw_code_t {
    // SAFETY: the library's contract.
    let result = unsafe { output(engine) }.and_then(|engine| {
        let engine = engine.write(core::ptr::null_mut());
        // SAFETY: the library's contract.
        unsafe { start(config, storage, storage_bytes) }.map(|started| *engine = started)
    });
    let Err(error) = result else { return TW_OK };
    // SAFETY: the library's contract.
    _ = unsafe { TextBuffer::new(why, why_capacity) }.write_str(error.rule().unwrap_or(TOO_SMALL));
    error.code()
}

const TOO_SMALL: &str =
    "the storage is smaller than TW_STREAM_STORAGE_BYTES or TW_MLX5_STORAGE_BYTES of these limits";

unsafe fn start(
    config: *const tw_config_t,
    storage: *mut c_void,
    bytes: usize,
) -> Result<*mut tw_engine_t, CallError> {
    // SAFETY: the library's contract, for all three.
    let (config, device, token) = unsafe {
        let config = pointer(config, "`config` is null or misaligned")?.as_ref();
        let device =
            items(config.mlx5, (!config.mlx5.is_null()).into(), "`mlx5` is misaligned")?.first();
        (
            config,
            device,
            items(config.token, config.token_bytes, "`token` is null, and `token_bytes` is not 0")?,
        )
    };
    config.platform.check()?;
    let limits = config.limits.checked()?;
    if !pointer(storage, "`storage` is null")?.addr().get().is_multiple_of(TW_STORAGE_ALIGN) {
        return Err(CallError::Argument(
            TW_ERROR_MISALIGNED,
            "the storage is not aligned to TW_STORAGE_ALIGN",
        ));
    }
    let too_small = CallError::Argument(TW_ERROR_TOO_SMALL, TOO_SMALL);
    let lane_bytes = if device.is_some() { TW_MLX5_LANE_BYTES } else { TW_STREAM_LANE_BYTES };
    if (bytes as u64) < storage_bytes(&limits, lane_bytes) {
        return Err(too_small);
    }

    // SAFETY: the storage is the engine's from now on.
    let arena = &mut Bump::new(unsafe { room(storage.cast(), bytes, "`storage` is null") }?);
    let place = arena.place::<tw_engine_t>().ok_or(too_small)?;
    let platform = &*arena.place().ok_or(too_small)?.write(config.platform);
    let device = device
        .map(|it| arena.place().map(|place| &*place.write(*it)).ok_or(too_small))
        .transpose()?;
    let rail = arena.place().ok_or(too_small)?.write(match device {
        None => Either::Streams(Streams::new(arena.slice(limits.lanes, || StreamLane::CLOSED))),
        Some(device) => {
            let slots = arena.slice(limits.lanes, || Slot::EMPTY);
            // SAFETY: the library's contract.
            Either::Mlx5(unsafe { device.rings(platform.context, slots, limits.lane_depth) }?)
        }
    });
    let tables =
        Storage::new(limits, 1, arena).ok().filter(|_| !arena.has_run_out()).ok_or(too_small)?;

    let mut settings = Settings::default();
    (settings.token, settings.is_open_to_all) = (token, config.is_open_to_all);
    if config.timeout_us != 0 {
        settings.worker.timeout_us = config.timeout_us;
    }
    let board = Board { platform, queue_pairs: device };
    let engine = Engine::new(settings, board, core::slice::from_mut(rail), tables)?;
    Ok(place.write(tw_engine_t { state: READY, last_error: None, engine }))
}

/// An engine that has been started, and is not in a call.
unsafe fn ready(engine: *const tw_engine_t) -> Result<NonNull<tw_engine_t>, CallError> {
    let engine = pointer(engine, "the engine is null or misaligned")?;
    // SAFETY: the library's contract. This makes no reference, since a callback's caller has one to the other fields.
    match unsafe { (*engine.as_ptr()).state } {
        READY => Ok(engine),
        IN_CALL => Err(CallError::Argument(TW_ERROR_BUSY, "a callback has called its engine")),
        _ => Err(CallError::invalid(
            "the engine has not been started, or its storage has been overwritten",
        )),
    }
}

/// Makes a call on an engine, and keeps its failure for `tw_error_text`. It is one function for all calls.
pub(crate) unsafe fn call(
    engine: *mut tw_engine_t,
    act: &mut dyn FnMut(&mut Engine) -> Result<tw_code_t, CallError>,
) -> tw_code_t {
    // SAFETY: the library's contract.
    let this = match unsafe { ready(engine) } {
        Ok(this) => this.as_ptr(),
        Err(error) => return error.code(),
    };
    // SAFETY: the engine is in no other call, and the state keeps callbacks from entering it during this one.
    unsafe {
        (*this).state = IN_CALL;
        let result = act(&mut (*this).engine);
        (*this).state = READY;
        result.unwrap_or_else(|error| (*this).last_error.insert(error).code())
    }
}

/// Writes why the engine's last failed call has failed, or why `engine` itself is refused. The text is cut to fit
/// `capacity`, and 256 bytes hold any. Returns `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_error_text(
    engine: *const tw_engine_t,
    buffer: *mut c_char,
    capacity: usize,
) -> *const c_char {
    // SAFETY: the library's contract.
    let (error, mut text) = unsafe {
        (
            ready(engine).map_or_else(Some, |it| it.as_ref().last_error),
            TextBuffer::new(buffer, capacity),
        )
    };
    _ = write!(text, "{}", error.unwrap_or(CallError::Argument(TW_OK, "no call has failed")));
    buffer
}

/// Takes one turn of at most `budget` units of work, where 0 counts as 1. The turn also takes at most as many frames from
/// each control channel, and as many steps of setting up.
///
/// The optional `is_idle` is set if nothing will happen before a stream or the device has input, or the deadline comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_progress(
    engine: *mut tw_engine_t,
    budget: u32,
    is_idle: *mut bool,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let (is_idle, is_busy) = (optional_output(is_idle)?, engine.progress(budget));
            is_idle.map(|is_idle| is_idle.write(!is_busy));
            Ok(TW_OK)
        })
    }
}

/// Gives the time on the platform's clock at which an idle engine needs its next turn, or `UINT64_MAX` if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_deadline_us(
    engine: *mut tw_engine_t,
    deadline_us: *mut u64,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give(deadline_us, || Ok(engine.deadline_us().unwrap_or(u64::MAX)))
        })
    }
}

/// Asks the device for a wake-up at its next completion. Take one more turn before sleeping. Returns `TW_PENDING` if no
/// wake-up will come, so that the engine must be polled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_arm(engine: *mut tw_engine_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| Ok(if engine.worker().arm() { TW_OK } else { TW_PENDING }))
    }
}

/// Reports that `count` wake-ups have come. The device ignores further arming until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_report_wake_ups(engine: *mut tw_engine_t, count: u32) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            rings(engine).map(|it| it.report_wake_ups(count)).map(|()| TW_OK)
        })
    }
}

/// Reports that a lane's queue pair is broken, as the device's asynchronous events may say. The lane is replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_report_broken(engine: *mut tw_engine_t, lane: u16) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            rings(engine).map(|it| it.report_broken(LaneId(lane), Cause::Device)).map(|()| TW_OK)
        })
    }
}

pub(crate) fn rings(engine: &mut Engine) -> Result<&mut crate::mlx5::Mlx5Rings, CallError> {
    match engine.worker().rails() {
        [Either::Mlx5(rings)] => Ok(rings),
        _ => Err(CallError::Argument(TW_ERROR_UNSUPPORTED, "the engine has no mlx5 rings")),
    }
}

//! Asking libmlx5 where the rings of its objects are.

use super::bindings as dv;
use super::{library, unusable};
use crate::queues::srq::SrqLayout;
use crate::{Block, CompletionLayout, Mmio, ReceiveLayout, SendLayout};
use std::ffi::c_void;
use std::ptr::NonNull;
use tidewire_verbs::{Device, Error, sys};

/// Where the rings and the doorbell of a queue pair are.
#[derive(Clone, Copy, Debug)]
pub struct QueuePairLayout {
    /// The send ring, as it is on a new queue pair.
    pub send: SendLayout,
    /// The receive ring, as it is on a new queue pair. It has no entries if the queue pair uses an
    /// SRQ.
    pub receive: ReceiveLayout,
    /// The doorbell register.
    pub doorbell: NonNull<u8>,
    /// The size of each of its two BlueFlame buffers, or 0.
    pub blue_flame_bytes: usize,
}

/// Describes a queue pair.
///
/// # Safety
///
/// `queue_pair` must be alive, and belong to `device`, which must be an mlx5 one.
pub unsafe fn queue_pair_layout(
    device: &Device,
    queue_pair: *mut sys::ibv_qp,
) -> Result<QueuePairLayout, Error> {
    let (mut found, mut request) = (dv::mlx5dv_qp::default(), dv::mlx5dv_obj::default());
    (request.qp.in_, request.qp.out) = (queue_pair, &mut found);
    // SAFETY: the caller's promise.
    let number = unsafe {
        describe(device, &mut request, dv::MLX5DV_OBJ_QP)?;
        (*queue_pair).qp_num
    };
    let blue_flame_bytes = found.bf.size as usize;
    if found.sq.stride as usize != size_of::<Block>() || !blue_flame_bytes.is_multiple_of(64) {
        return Err(unusable(device, "its send rings are not made of 64-byte blocks"));
    }
    let send = SendLayout {
        blocks: checked(device, found.sq.buf)?,
        block_count: found.sq.wqe_cnt,
        record: checked(device, found.dbrec.wrapping_add(1).cast())?,
        queue_pair: number,
        next_index: 0,
    };
    let receive = ReceiveLayout {
        entries: checked(device, found.rq.buf)?,
        entry_count: found.rq.wqe_cnt,
        entry_bytes: found.rq.stride,
        record: checked(device, found.dbrec.cast())?,
        next_index: 0,
    };
    let doorbell = checked::<Block>(device, found.bf.reg)?.cast();
    Ok(QueuePairLayout { send, receive, doorbell, blue_flame_bytes })
}

/// Describes a new shared receive queue.
///
/// # Safety
///
/// `queue` must be alive, and belong to `device`, which must be an mlx5 one.
pub(super) unsafe fn srq_layout(
    device: &Device,
    queue: *mut sys::ibv_srq,
) -> Result<SrqLayout, Error> {
    let (mut found, mut request) = (dv::mlx5dv_srq::default(), dv::mlx5dv_obj::default());
    (request.srq.in_, request.srq.out) = (queue, &mut found);
    // SAFETY: the caller's promise.
    unsafe { describe(device, &mut request, dv::MLX5DV_OBJ_SRQ) }?;
    if found.head != 0 {
        return Err(unusable(device, "its shared receive rings do not begin at their first entry"));
    }
    Ok(SrqLayout {
        entries: checked(device, found.buf)?,
        // libmlx5 has linked them in order.
        entry_count: found.tail.saturating_add(1),
        entry_bytes: found.stride,
        record: checked(device, found.dbrec.cast())?,
    })
}

/// Describes a new completion queue, and gives the register that arms it. From then on, libmlx5
/// doesn't remove the entries of destroyed queue pairs from it.
///
/// # Safety
///
/// `queue` must be alive, and belong to `device`, which must be an mlx5 one.
pub unsafe fn completion_layout(
    device: &Device,
    queue: *mut sys::ibv_cq,
) -> Result<(CompletionLayout, NonNull<u8>), Error> {
    let (mut found, mut request) = (dv::mlx5dv_cq::default(), dv::mlx5dv_obj::default());
    (request.cq.in_, request.cq.out) = (queue, &mut found);
    // SAFETY: the caller's promise.
    unsafe { describe(device, &mut request, dv::MLX5DV_OBJ_CQ) }?;
    let layout = CompletionLayout {
        entries: checked::<Block>(device, found.buf)?.cast(),
        entry_count: found.cqe_cnt,
        entry_bytes: found.cqe_size,
        record: checked(device, found.dbrec.cast())?,
        number: found.cqn,
        next_index: 0,
    };
    checked::<u64>(device, found.cq_uar)?;
    Ok((layout, checked(device, found.cq_uar.wrapping_byte_add(Mmio::ARMING_OFFSET))?))
}

/// # Safety
///
/// The part of `request` for `kind` must name a live mlx5 object, and room for the answer.
unsafe fn describe(
    device: &Device,
    request: &mut dv::mlx5dv_obj,
    kind: dv::mlx5dv_obj_type,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    sys::check(unsafe { library()?.mlx5dv_init_obj(request, kind.into()) })
        .map_err(|error| Error::call(device.name(), "find the rings with mlx5dv_init_obj", error))
}

fn checked<T>(device: &Device, pointer: *mut c_void) -> Result<NonNull<T>, Error> {
    let aligned = NonNull::new(pointer.cast::<T>()).filter(|pointer| pointer.is_aligned());
    aligned.ok_or_else(|| unusable(device, format!("libmlx5 gave the address {pointer:p}")))
}

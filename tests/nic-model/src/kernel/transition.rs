//! The rules of `ibv_modify_qp` for a reliably connected queue pair (QP).

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::ModifyQueuePair;
use super::{Answer, refuse, require};
use crate::objects::port::{PORT_NUMBER, Path, Port};
use crate::objects::queue_pair::{Connection, PSN_MASK, QueuePair, State};
use crate::settings::{LinkLayer, settings};

// Bits of `enum ibv_qp_attr_mask`.
const STATE: u32 = 1 << 0;
const CURRENT_STATE: u32 = 1 << 1;
const ACCESS: u32 = 1 << 3;
const PARTITION_KEY: u32 = 1 << 4;
const PORT: u32 = 1 << 5;
const PATH: u32 = 1 << 7;
const MTU: u32 = 1 << 8;
const TIMEOUT: u32 = 1 << 9;
const RETRIES: u32 = 1 << 10;
const RNR_RETRY: u32 = 1 << 11;
const RQ_PSN: u32 = 1 << 12;
const MAX_RD_ATOMIC: u32 = 1 << 13;
const ALTERNATE_PATH: u32 = 1 << 14;
const MIN_RNR_TIMER: u32 = 1 << 15;
const SQ_PSN: u32 = 1 << 16;
const MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
const MIGRATION_STATE: u32 = 1 << 18;
const DEST_QPN: u32 = 1 << 20;

/// The state and the connection that a request leads to. A refused request changes nothing.
pub fn apply(
    qp: &QueuePair,
    port: &Port,
    request: &ModifyQueuePair,
) -> Answer<(State, Connection)> {
    let (from, mask) = (qp.state, request.mask);
    let to = if mask & STATE == 0 { from } else { parse_state(request.state)? };
    let (required, optional) = attributes(from, to)
        .ok_or_else(|| refuse(EINVAL, &format!("there is no way from {from:?} to {to:?}")))?;
    let (missing, surplus) = (required & !mask, mask & !(STATE | required | optional));
    if missing | surplus != 0 {
        let why =
            format!("from {from:?} to {to:?}, the mask lacks {missing:#x} and adds {surplus:#x}");
        return Err(refuse(EINVAL, &why));
    }
    require(mask & (ALTERNATE_PATH | MIGRATION_STATE) == 0, EOPNOTSUPP, "no path migration")?;
    check_values(request, from, port)?;
    Ok((to, updated(qp.connection, request)))
}

/// The path that a request sets. Only the transition from INIT to RTR may have one.
pub fn new_path(request: &ModifyQueuePair) -> Option<&Path> {
    (request.mask & PATH != 0).then_some(&request.path)
}

fn parse_state(code: u8) -> Answer<State> {
    let states =
        [State::Reset, State::Init, State::ReadyToReceive, State::ReadyToSend, State::Error];
    let state = states.into_iter().find(|&state| state as u8 == code);
    state.ok_or_else(|| refuse(EINVAL, "the state is not modelled"))
}

/// The required and the optional attributes of a transition, if it is legal.
fn attributes(from: State, to: State) -> Option<(u32, u32)> {
    const LOCAL: u32 = PARTITION_KEY | PORT | ACCESS;
    const RECEIVING: u32 = PATH | MTU | DEST_QPN | RQ_PSN | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER;
    const SENDING: u32 = TIMEOUT | RETRIES | RNR_RETRY | SQ_PSN | MAX_RD_ATOMIC;
    const LIVE: u32 = CURRENT_STATE | ACCESS | MIN_RNR_TIMER | ALTERNATE_PATH | MIGRATION_STATE;

    match (from, to) {
        (State::Reset, State::Error) => None,
        (_, State::Reset | State::Error) => Some((0, 0)),
        (State::Reset, State::Init) => Some((LOCAL, 0)),
        (State::Init, State::Init) => Some((0, LOCAL)),
        (State::Init, State::ReadyToReceive) => {
            Some((RECEIVING, ALTERNATE_PATH | ACCESS | PARTITION_KEY))
        }
        (State::ReadyToReceive, State::ReadyToSend) => Some((SENDING, LIVE)),
        (State::ReadyToSend, State::ReadyToSend) => Some((0, LIVE)),
        _ => None,
    }
}

fn check_values(request: &ModifyQueuePair, from: State, port: &Port) -> Answer {
    // The library leaves unnamed attributes unset, so those are never looked at.
    macro_rules! check {
        ($attribute:ident, $holds:expr, $why:literal) => {
            require(request.mask & $attribute == 0 || $holds, EINVAL, $why)?
        };
    }
    check!(CURRENT_STATE, request.current_state == from as u8, "cur_qp_state is wrong");
    check!(ACCESS, request.access < 1 << 5, "qp_access_flags has an unknown flag");
    check!(PARTITION_KEY, request.partition_key_index == 0, "pkey_index is out of range");
    check!(PORT, request.port == PORT_NUMBER, "port_num names no port");
    check!(MTU, (1..=port.active_mtu).contains(&request.mtu), "the port cannot carry path_mtu");
    check!(TIMEOUT, request.timeout < 32, "timeout has more than 5 bits");
    check!(RETRIES, request.retries < 8, "retry_cnt has more than 3 bits");
    check!(RNR_RETRY, request.rnr_retry < 8, "rnr_retry has more than 3 bits");
    check!(MIN_RNR_TIMER, request.min_rnr_timer < 32, "min_rnr_timer has more than 5 bits");
    check!(
        MAX_RD_ATOMIC,
        request.max_rd_atomic <= settings().limits.read_depth,
        "max_rd_atomic is too large"
    );
    check!(
        MAX_DEST_RD_ATOMIC,
        request.max_dest_rd_atomic <= settings().limits.read_depth,
        "max_dest_rd_atomic is too large"
    );
    check!(DEST_QPN, request.dest_qpn < 1 << 24, "dest_qp_num has more than 24 bits");
    if request.mask & PATH == 0 { Ok(()) } else { check_path(&request.path, port) }
}

fn check_path(path: &Path, port: &Port) -> Answer {
    require(path.port == PORT_NUMBER, EINVAL, "ah_attr.port_num names no port")?;
    require(path.service_level < 16, EINVAL, "ah_attr.sl has more than 4 bits")?;
    if path.is_global == 0 {
        return require(settings().link == LinkLayer::InfiniBand, EINVAL, "RoCE needs a GRH");
    }
    require(port.gid(path.source_gid_index).is_some(), EINVAL, "sgid_index names no GID")
}

fn updated(mut connection: Connection, request: &ModifyQueuePair) -> Connection {
    macro_rules! copy {
        ($($attribute:ident => $field:ident),* $(,)?) => {$(
            if request.mask & $attribute != 0 {
                connection.$field = request.$field;
            }
        )*};
    }
    copy! {
        ACCESS => access,
        PORT => port,
        PATH => path,
        MTU => mtu,
        TIMEOUT => timeout,
        RETRIES => retries,
        RNR_RETRY => rnr_retry,
        MIN_RNR_TIMER => min_rnr_timer,
        RQ_PSN => rq_psn,
        SQ_PSN => sq_psn,
        MAX_RD_ATOMIC => max_rd_atomic,
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
        DEST_QPN => dest_qpn,
    }
    // The kernel drops the high bits of a sequence number instead of refusing it.
    connection.rq_psn &= PSN_MASK;
    connection.sq_psn &= PSN_MASK;
    connection
}

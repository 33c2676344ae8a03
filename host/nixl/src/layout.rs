//! NIXL's own types, as its releases 1.0 to 1.5 lay them out. Each has the name of its C++ type in its comment.

use crate::cxx::{Map, String, Vector};
use std::ffi::{c_char, c_int, c_void};

/// `nixl_status_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    InProgress = 1,
    Success = 0,
    NotPosted = -1,
    InvalidParam = -2,
    Backend = -3,
    NotFound = -4,
    Mismatch = -5,
    NotAllowed = -6,
    RepostActive = -7,
    NotSupported = -9,
    RemoteDisconnect = -10,
    Canceled = -11,
}

/// `nixl_mem_t`.
pub type MemoryKind = c_int;
pub const DRAM: MemoryKind = 0;
pub const VRAM: MemoryKind = 1;

/// `nixl_xfer_op_t`.
pub type Operation = c_int;
pub const READ: Operation = 0;

/// A `nixlBackendMD *` or a `nixlBackendReqH *`. NIXL only hands these back, also after it has freed them. So they are
/// numbers that are never used again, and no pointers.
pub type Id = usize;

/// `nixlBasicDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BasicDesc {
    pub address: u64,
    pub length: u64,
    pub device: u64,
}

/// `nixlBlobDesc`.
#[repr(C)]
pub struct BlobDesc {
    pub range: BasicDesc,
    pub metadata: String,
}

/// `nixlMetaDesc`: a range in a region that the backend knows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MetaDesc {
    pub range: BasicDesc,
    pub region: Id,
}

/// `nixlDescList<T>`.
#[repr(C)]
pub struct DescList<T> {
    vtable: *const c_void,
    pub kind: MemoryKind,
    pub items: Vector<T>,
}

/// The start of `nixlBackendOptionalArgs`.
#[repr(C)]
pub struct Options {
    pub notification: String,
    pub has_notification: bool,
}

/// The start of `nixlBackendInitParams`.
#[repr(C)]
pub struct InitParams {
    pub agent: String,
    /// The name under which the backend was asked for.
    pub backend: String,
    pub parameters: *const Map,
}

/// `nixlBackendEngine`. NIXL reads its members without a call.
#[repr(C)]
pub struct BackendEngine {
    pub vtable: *const c_void,
    pub backend: String,
    pub parameters: Map,
    /// Its telemetry events, their mutex and its flags, for all of which zeros are right, and room to spare.
    pub rest: [usize; 48],
}

/// `nixlBackendPlugin`.
#[repr(C)]
pub struct Plugin {
    pub(crate) api_version: c_int,
    pub(crate) create: extern "C" fn(&InitParams) -> *mut BackendEngine,
    pub(crate) destroy: unsafe extern "C" fn(*mut BackendEngine),
    pub(crate) name: extern "C" fn() -> *const c_char,
    pub(crate) version: extern "C" fn() -> *const c_char,
    pub(crate) parameters: extern "C" fn() -> Map,
    pub(crate) memory_kinds: extern "C" fn() -> Vector<MemoryKind>,
}

/// The virtual methods of `nixlBackendEngine` behind its two destructors, in order, as mangled names with all of their
/// parameters' types. `K` marks a constant method, `@` stands for the class and `$` for `std::string`.
pub const METHODS: [&str; 25] = [
    "K@14supportsRemoteEv",
    "K@13supportsLocalEv",
    "K@13supportsNotifEv",
    "K@16getSupportedMemsEv",
    "@11registerMemERK12nixlBlobDescRK10nixl_mem_tRP13nixlBackendMD",
    "@13deregisterMemEP13nixlBackendMD",
    "@7connectERK$",
    "@10disconnectERK$",
    "@8unloadMDEP13nixlBackendMD",
    "K@8prepXferERK14nixl_xfer_op_tRK12nixlDescListI12nixlMetaDescES7_RK$RP15nixlBackendReqHPK23nixlBackendOptionalArgs",
    "K@8postXferERK14nixl_xfer_op_tRK12nixlDescListI12nixlMetaDescES7_RK$RP15nixlBackendReqHPK23nixlBackendOptionalArgs",
    "K@9checkXferEP15nixlBackendReqH",
    "K@11releaseReqHEP15nixlBackendReqH",
    "K@11prepMemViewERK12nixlDescListI18nixlRemoteMetaDescERPvPK23nixlBackendOptionalArgs",
    "K@11prepMemViewERK12nixlDescListI12nixlMetaDescERPvPK23nixlBackendOptionalArgs",
    "K@14releaseMemViewEPv",
    "K@13getPublicDataEPK13nixlBackendMDR$",
    "K@11getConnInfoER$",
    "@18loadRemoteConnInfoERK$S7_",
    "@12loadRemoteMDERK12nixlBlobDescRK10nixl_mem_tRK$RP13nixlBackendMD",
    "@11loadLocalMDEP13nixlBackendMDRS1_",
    "@9getNotifsERSt6vectorISt4pairI$S7_ESaIS8_EE",
    "K@8genNotifERK$S7_",
    "K@8queryMemERK12nixlDescListI12nixlBlobDescERSt6vectorISt8optionalISt13unordered_mapI$SD_St4hashISD_ESt8equal_toISD_ESaISt4pairIKSD_SD_EEEESaISN_EE",
    "K@16estimateXferCostERK14nixl_xfer_op_tRK12nixlDescListI12nixlMetaDescES7_RK$RKP15nixlBackendReqHRNSt6chrono8durationIlSt5ratioILl1ELl1000000EEEESP_R11nixl_cost_tPK21nixlAgentOptionalArgs",
];

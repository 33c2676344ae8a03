//! Whether the NIXL in this process has the layout that [`layout`](crate::layout) declares.
//!
//! NIXL has no version that a plug-in can ask for, and its loader notices no mismatch. But its libraries export their
//! vtables and constructors. So this reads the methods of the stock POSIX backend, and measures lists that NIXL makes.

use crate::error::{BackendError, Result};
use crate::layout::{BlobDesc, DescList, METHODS, MemoryKind, MetaDesc, VRAM};
use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const STRING: &str = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
const CLASSES: [&str; 2] = ["15nixlPosixEngine", "17nixlBackendEngine"];
/// The words of a vtable before its methods: an offset, the type's information and two destructors.
const HEAD_WORDS: usize = 4;

pub fn check_layout() -> Result<()> {
    // SAFETY: it is loaded already, so none of its code runs.
    let nixl = unsafe { Library::open(Some("libnixl.so"), RTLD_LAZY | libc::RTLD_NOLOAD) };
    let nixl = nixl.map_err(|_| unknown("this process has no libnixl.so"))?;
    let library_path = symbol(&nixl, "_ZN17nixlPluginManager11getInstanceEv").and_then(look_up);
    let library_path = library_path.ok_or_else(|| unknown("it has no plug-in manager"))?;
    // SAFETY: `dladdr` gives the path of a loaded library as a C string.
    let library_path =
        Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library_path.dli_fname) }.to_bytes()));
    let path = library_path.with_file_name("plugins/libplugin_POSIX.so");
    // SAFETY: it is NIXL's own plug-in, and is loaded as NIXL would load it.
    let stock = unsafe { Library::open(Some(&path), RTLD_LAZY | libc::RTLD_NODELETE) };
    let stock = stock.map_err(|_| {
        unknown(format!("its plug-in {path:?}, which shows the layout, cannot be loaded"))
    })?;
    check_methods(&stock)?;
    check_list::<MetaDesc>(&nixl, "nixlMetaDesc")?;
    check_list::<BlobDesc>(&nixl, "nixlBlobDesc")
}

fn check_methods(stock: &Library) -> Result<()> {
    let vtable = symbol(stock, &format!("_ZTV{}", CLASSES[0]));
    let vtable = vtable.ok_or_else(|| unknown("its POSIX backend has no vtable"))?;
    let slot = |number: usize| {
        let slot = vtable.cast::<*const c_void>().wrapping_add(HEAD_WORDS + number);
        let is_inside = look_up(slot.cast()).is_some_and(|it| it.dli_saddr.cast_const() == vtable);
        // SAFETY: the word is one of the vtable's.
        is_inside.then(|| unsafe { slot.read() })
    };
    for (number, method) in METHODS.iter().enumerate() {
        let name = |class| format!("_ZN{}", method.replace('@', class).replace('$', STRING));
        let is_expected = |found| CLASSES.iter().any(|it| symbol(stock, &name(it)) == Some(found));
        if !slot(number).is_some_and(is_expected) {
            let expected = name(CLASSES[1]);
            return Err(unknown(format!("method {number} of its backends is not {expected}")));
        }
    }
    slot(METHODS.len()).map_or(Ok(()), |_| Err(unknown("its backends have further methods")))
}

/// Has NIXL make a list of one descriptor, and compares that with `List<T>`.
fn check_list<T>(nixl: &Library, name: &str) -> Result<()> {
    let class = format!("_ZN12nixlDescListI{}{name}E", name.len());
    let mut room = [0_usize; 64];
    // SAFETY: the mangled names give these types. The room is far more than a list has ever needed, and any bits are
    // a `DescList`, of which only numbers are read.
    let is_alike = unsafe {
        type New = unsafe extern "C" fn(*mut usize, &MemoryKind, &c_int);
        let new = nixl.get::<New>(format!("{class}C1ERK10nixl_mem_tRKi"));
        let delete = nixl.get::<unsafe extern "C" fn(*mut usize)>(format!("{class}D1Ev"));
        new.ok().zip(delete.ok()).is_some_and(|(new, delete)| {
            new(room.as_mut_ptr(), &VRAM, &1);
            let list = &*room.as_ptr().cast::<DescList<T>>();
            let is_alike = list.kind == VRAM && list.items.bytes() == size_of::<T>();
            delete(room.as_mut_ptr());
            is_alike
        })
    };
    is_alike.then_some(()).ok_or_else(|| unknown(format!("its lists of {name} differ")))
}

fn symbol(library: &Library, name: &str) -> Option<*const c_void> {
    // SAFETY: it is taken only as an address.
    unsafe { library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol)
}

/// The library and the symbol that an address is in.
fn look_up(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: zeros are null pointers, and the call writes only those.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address, &raw mut info) != 0).then_some(info)
    }
}

fn unknown(difference: impl Into<String>) -> BackendError {
    BackendError::Layout(difference.into())
}

//! Keeping pinned pages the parent's across a fork.
//!
//! An old kernel shares them with the child until one of the two writes. If that is the parent, it
//! goes on with a copy that the device knows nothing of, be it a region or a ring.

use std::ffi::{CStr, c_int};

/// From this version on, a child gets its copy of a pinned page at once, of a huge one too.
const COPIES_SINCE: [u32; 2] = [5, 12];

/// Has libibverbs keep pinned pages from children, if the kernel needs that. Elsewhere it would
/// only cost them whatever shares a page with a region.
pub(super) fn protect() {
    if copies_pinned_pages(&kernel_release()) {
        return;
    }
    // SAFETY: that is its type, and the caller has loaded the library. It fails only if memory has
    // been pinned already, which nothing here can undo.
    unsafe { super::function::<unsafe extern "C" fn() -> c_int>(c"ibv_fork_init").map(|it| it()) };
}

fn kernel_release() -> String {
    // SAFETY: the names are arrays of characters, which the call leaves as C strings.
    unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        CStr::from_ptr(names.release.as_ptr()).to_string_lossy().into()
    }
}

fn copies_pinned_pages(release: &str) -> bool {
    let numbers = release.split(|next: char| !next.is_ascii_digit());
    numbers.map_while(|digits| digits.parse::<u32>().ok()).ge(COPIES_SINCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_and_an_unknown_one_is_taken_for_old() {
        let releases = ["4.18.0-553.el8", "5.4.0", "5.11.22", "", "5.12-rc1", "5.15.0-1", "10.0"];
        assert_eq!(
            releases.map(copies_pinned_pages),
            [false, false, false, false, true, true, true]
        );
        assert!(kernel_release().starts_with(|first: char| first.is_ascii_digit()));
    }
}

//! The layouts of the three kinds of file that rails share. A change to any of them needs a new
//! `LAYOUT_VERSION` in [`identity`](crate::sys::identity).

pub(crate) mod directory;
pub(crate) mod outbox;
pub(crate) mod ready_bitmap;

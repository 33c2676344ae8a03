//! The containers of libstdc++'s C++11 ABI, which NIXL's interface passes.
//!
//! Those that are made here keep their contents on the heap, never inside themselves, so Rust may move them. C++ frees
//! them: `operator delete` takes what `malloc` has given, also where a program preloads another allocator. So nothing
//! here has a destructor.

use std::mem::MaybeUninit;
use std::ptr::{NonNull, null, null_mut};

/// Room for `count` values, which C++ can free.
fn allocate<T>(count: usize) -> *mut T {
    let layout = std::alloc::Layout::array::<T>(count).expect("so many are in memory already");
    // SAFETY: `malloc` takes any size, and its alignment suits every type here.
    let room = NonNull::new(unsafe { libc::malloc(layout.size()) });
    room.unwrap_or_else(|| std::alloc::handle_alloc_error(layout)).as_ptr().cast()
}

/// `std::string`.
#[repr(C)]
pub struct String {
    start: *mut u8,
    length: usize,
    /// The bytes of a short string, or else the capacity.
    inside: [MaybeUninit<usize>; 2],
}

impl String {
    pub fn new(bytes: &[u8]) -> Self {
        // libstdc++ takes for granted that any string has room for a short one.
        let (length, capacity) = (bytes.len(), bytes.len().max(15));
        let start = allocate::<u8>(capacity + 1);
        // SAFETY: there is room for the bytes and for the zero behind them.
        unsafe {
            start.copy_from_nonoverlapping(bytes.as_ptr(), length);
            start.add(length).write(0);
        }
        Self { start, length, inside: [MaybeUninit::new(capacity); 2] }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a string has so many bytes.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }

    pub fn assign(&mut self, bytes: &[u8]) {
        self.free();
        *self = Self::new(bytes);
    }

    /// Frees the bytes and leaves the string dangling, for the caller to replace or forget.
    fn free(&mut self) {
        if self.start.addr() != self.inside.as_ptr().addr() {
            // SAFETY: the bytes are on the heap, and are this string's alone.
            unsafe { libc::free(self.start.cast()) };
        }
    }

    /// Frees a string that C++ has never owned.
    pub fn destroy(mut self) {
        self.free();
    }
}

/// `std::vector<T>`.
#[repr(C)]
pub struct Vector<T> {
    start: *mut T,
    end: *mut T,
    room_end: *mut T,
}

impl<T> Vector<T> {
    pub const EMPTY: Self = Self { start: null_mut(), end: null_mut(), room_end: null_mut() };

    pub fn new(items: Vec<T>) -> Self {
        if items.is_empty() {
            return Self::EMPTY;
        }
        let start = allocate::<T>(items.len());
        let mut end = start;
        for item in items {
            // SAFETY: there is room for every item.
            unsafe {
                end.write(item);
                end = end.add(1);
            }
        }
        Self { start, end, room_end: end }
    }

    pub fn bytes(&self) -> usize {
        self.end.addr().wrapping_sub(self.start.addr())
    }

    pub fn items(&self) -> &[T] {
        match self.bytes() / size_of::<T>() {
            0 => &[],
            // SAFETY: a vector has items from `start` to `end`.
            count => unsafe { std::slice::from_raw_parts(self.start, count) },
        }
    }

    /// Gives items to a vector that has none.
    pub fn fill(&mut self, items: Vec<T>) {
        assert_eq!(self.bytes(), 0, "NIXL passes an empty list to be filled");
        // SAFETY: it has no items to destroy, and its room is null or on the heap.
        unsafe { libc::free(self.start.cast()) };
        *self = Self::new(items);
    }
}

/// `std::unordered_map<std::string, std::string>`.
#[repr(C)]
pub struct Map {
    buckets: *mut *const MapNode,
    bucket_count: usize,
    first: *const MapNode,
    count: usize,
    load_factor_max: f32,
    next_resize: usize,
    single_bucket: *const MapNode,
}

#[repr(C)]
struct MapNode {
    next: *const MapNode,
    key: String,
    value: String,
}

impl Map {
    pub fn empty() -> Self {
        let buckets = allocate::<*const MapNode>(1);
        // SAFETY: there is room for one.
        unsafe { buckets.write(null()) };
        Self {
            buckets,
            bucket_count: 1,
            first: null(),
            count: 0,
            load_factor_max: 1.0,
            next_resize: 0,
            single_bucket: null(),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        // SAFETY: a map's nodes form one list, which ends with null.
        let nodes =
            unsafe { std::iter::successors(self.first.as_ref(), |node| node.next.as_ref()) };
        nodes.map(|node| (node.key.bytes(), node.value.bytes()))
    }

    /// Frees an [empty](Self::empty) one that C++ has never owned.
    pub fn destroy(self) {
        // SAFETY: its one bucket is on the heap, and it is not used again.
        unsafe { libc::free(self.buckets.cast()) };
    }
}

//! The numbers by which the core's parts name each other's slots. Unlike a [handle](crate::id), an
//! index is not checked, so whoever keeps one must keep its slot in use.

use crate::collections::SlotIndex;

macro_rules! indices {
    ($($name:ident($number:ty);)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct $name(pub $number);

        impl SlotIndex for $name {
            #[inline(always)]
            fn new(number: u32) -> Self {
                Self(number as $number)
            }

            #[inline(always)]
            fn number(self) -> u32 {
                self.0.into()
            }
        }
    )*};
}

indices! {
    BatchIndex(u16);
    EndpointIndex(u16);
    PatternIndex(u16);
    RegionIndex(u16);
    RemoteIndex(u32);
    RequestIndex(u32);
    TaskIndex(u32);
}

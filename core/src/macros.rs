//! Macros that the rest of the crate shares.

/// Defines a set of flags that prints by name, in `Debug` and in `defmt`, from its one definition.
macro_rules! flags {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident: $bits:ty { $($body:tt)* }) => {
        bitflags::bitflags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            $visibility struct $name: $bits { $($body)* }
        }

        #[cfg(feature = "defmt")]
        impl defmt::Format for $name {
            fn format(&self, out: defmt::Formatter<'_>) {
                defmt::write!(out, "{=str}(", stringify!($name));
                for (position, (name, _)) in self.iter_names().enumerate() {
                    defmt::write!(out, "{=str}{=str}", if position == 0 { "" } else { " | " }, name);
                }
                defmt::write!(out, ")");
            }
        }
    };
}

/// Marks the branch that it stands in as rare, so that the others get the registers.
macro_rules! rare {
    () => {{
        #[cold]
        #[inline(always)]
        const fn rare() {}
        rare();
    }};
}

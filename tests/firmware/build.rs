//! Tells the linker about the machine.

use std::env::var;

fn main() {
    let (root, machine) =
        (var("CARGO_MANIFEST_DIR").unwrap(), var("CARGO_CFG_TARGET_ARCH").unwrap());
    println!("cargo::rerun-if-changed=link");
    println!("cargo::rustc-link-search={root}/link");
    for script in [&machine, "sections", "defmt"] {
        println!("cargo::rustc-link-arg-bins=-T{script}.x");
    }
    // `inspect stack` reads who calls whom from the relocations.
    for image in ["footprint", "footprint_puts"] {
        println!("cargo::rustc-link-arg-bin={image}=--emit-relocs");
    }
}

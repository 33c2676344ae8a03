//! Compares generated bindings with the installed headers, by way of the C compiler.

use std::io::Write;
use std::process::{Command, Stdio};

/// C assertions that these structures have the sizes and offsets that Rust gives them.
///
/// A structure marked `>=` may be longer in newer headers.
#[macro_export]
macro_rules! assertions {
    ($($name:ident $relation:tt { $($($field:ident).+)* })*) => {{
        let mut lines = Vec::new();
        $(
            let name = stringify!($name);
            let relation = stringify!($relation);
            lines.push(format!("sizeof(struct {name}) {relation} {}", size_of::<$name>()));
            $(
                let field = [$(stringify!($field).trim_end_matches('_')),+].join(".");
                let offset = std::mem::offset_of!($name, $($field).+);
                lines.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            )*
        )*
        lines
    }};
}

pub fn check(header: &str, assertions: &[String]) {
    let mut source = format!("#include <stddef.h>\n#include <infiniband/{header}>\n");
    source.extend(assertions.iter().map(|line| format!("_Static_assert({line}, \"{line}\");\n")));
    let mut compiler = Command::new("cc");
    let compiler = compiler.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().expect("this test needs cc");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success(), "the bindings don't match <infiniband/{header}>");
}

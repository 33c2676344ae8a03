//! The most stack that any call into an image can take, on any path.
//!
//! Frames come from the compiler (`-Z emit-stack-sizes`), and calls from the linker's relocations.
//! A function that takes another's address counts as calling it, and a tail call as a call. Calls
//! through a vtable are not seen; the engine makes none.

use anyhow::{Context, Result, ensure};
use object::{File, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};

/// What is allowed for the frame of `memcpy` and the like, which have no record unless `core` is built too.
/// On riscv64 the largest is that of `memmove`.
const BUILTIN_FRAME_BYTES: u64 = 32;

#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub code_bytes: u64,
    pub frame_bytes: u64,
    callees: BTreeSet<usize>,
}

pub fn functions(image: &File) -> Result<Vec<Function>> {
    // The lowest bit of an address marks Thumb code.
    let symbols: BTreeMap<_, _> = image
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
        .map(|symbol| (symbol.address() & !1, symbol))
        .collect();
    let (starts, frames) = (Vec::from_iter(symbols.keys().copied()), frames(image)?);
    let mut functions = Vec::new();
    for (start, symbol) in &symbols {
        functions.push(Function {
            name: without_arguments(&format!("{:#}", rustc_demangle::demangle(symbol.name()?))),
            code_bytes: symbol.size(),
            frame_bytes: frames.get(start).copied().unwrap_or(BUILTIN_FRAME_BYTES),
            callees: BTreeSet::new(),
        });
    }

    let text = image.section_by_name(".text").context("the image has no code")?;
    ensure!(text.relocations().next().is_some(), "link the image with --emit-relocs");
    for (at, relocation) in text.relocations() {
        let RelocationTarget::Symbol(target) = relocation.target() else { continue };
        let target = image.symbol_by_index(target)?;
        // A label within a function may be at its start.
        if target.name()?.starts_with(".L") && target.kind() != SymbolKind::Text {
            continue;
        }
        let address = target.address().wrapping_add_signed(relocation.addend()) & !1;
        let caller = starts.partition_point(|&start| start <= at).checked_sub(1);
        if let (Some(caller), Ok(callee)) = (caller, starts.binary_search(&address)) {
            functions[caller].callees.insert(callee);
        }
    }
    Ok(functions)
}

/// A function's path without its generic arguments.
fn without_arguments(name: &str) -> String {
    let mut depth = 0;
    let is_outside = |letter: &char| {
        depth += i32::from(*letter == '<') - i32::from(*letter == '>' && depth > 0);
        depth == 0 && *letter != '>'
    };
    let path: String = name.trim_start_matches('<').chars().filter(is_outside).collect();
    path.replace("::::", "::").trim_end_matches(':').into()
}

/// The size of each function's frame, by its address.
fn frames(image: &File) -> Result<BTreeMap<u64, u64>> {
    let section = image.section_by_name(".stack_sizes");
    let mut bytes = section.context("compile the image with -Z emit-stack-sizes")?.data()?;
    let mut frames = BTreeMap::new();
    while let Some(address) = bytes.split_off(..if image.is_64() { 8 } else { 4 }) {
        let last = bytes.iter().position(|byte| byte & 0x80 == 0).context("a size is cut short")?;
        let (size, rest) = bytes.split_at(last + 1);
        frames.insert(little_endian(address, 8) & !1, little_endian(size, 7));
        bytes = rest;
    }
    Ok(frames)
}

/// A number of which each byte holds `bits`.
fn little_endian(bytes: &[u8], bits: u32) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << bits | u64::from(byte) & ((1 << bits) - 1))
}

pub fn bytes(chain: &[&Function]) -> u64 {
    chain.iter().map(|function| function.frame_bytes).sum()
}

/// The chain of calls that takes the most stack, outermost first.
pub fn deepest(functions: &[Function]) -> Result<Vec<&Function>> {
    deepest_of(functions, 0..functions.len(), &mut BTreeMap::new())
}

/// `known` has the chain from each function that has been met, or `None` while it is being found.
fn deepest_of<'a>(
    functions: &'a [Function],
    roots: impl IntoIterator<Item = usize>,
    known: &mut BTreeMap<usize, Option<Vec<&'a Function>>>,
) -> Result<Vec<&'a Function>> {
    let mut deepest = Vec::new();
    for root in roots {
        let function = &functions[root];
        if !known.contains_key(&root) {
            known.insert(root, None);
            let mut chain = deepest_of(functions, function.callees.clone(), known)?;
            chain.insert(0, function);
            known.insert(root, Some(chain));
        }
        let chain = known[&root].as_ref();
        let chain =
            chain.with_context(|| format!("{} recurses, so there is no bound", function.name))?;
        if bytes(chain) > bytes(&deepest) {
            deepest.clone_from(chain);
        }
    }
    Ok(deepest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(frame_bytes: u64, callees: &[usize]) -> Function {
        Function { frame_bytes, callees: callees.iter().copied().collect(), ..Function::default() }
    }

    #[test]
    fn the_deepest_chain_need_not_have_the_largest_frame() {
        let functions =
            [function(60, &[]), function(16, &[0, 2]), function(32, &[3]), function(48, &[])];
        let frames = deepest(&functions).unwrap().into_iter().map(|function| function.frame_bytes);
        assert!(frames.eq([16, 32, 48]));
    }

    #[test]
    fn recursion_has_no_bound() {
        assert!(deepest(&[function(16, &[1]), function(16, &[0])]).is_err());
    }

    #[test]
    fn sizes_have_seven_bits_to_a_byte() {
        assert_eq!(
            (little_endian(&[0x90, 0x09], 7), little_endian(&[0x90, 0x09], 8)),
            (1168, 0x990)
        );
    }
}

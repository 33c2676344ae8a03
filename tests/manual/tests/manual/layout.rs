//! Each folder of a crate uses only the folders above it in the table that opens the crate.
//!
//! A name that is imported from the crate's root counts for the module that the root has it from. Unit tests may use
//! anything.

use crate::page::{locate, read};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: [&str; 3] = ["core/src", "host/python/src", "host/tidewire/src"];

/// What a crate's `lib.rs` says.
struct Root {
    /// The modules in its table, from the top.
    tour: Vec<String>,
    /// For each name in a `use`, the module that the `use` begins with.
    origins: BTreeMap<String, String>,
}

impl Root {
    fn parse(source: &str) -> Self {
        let rows = source.lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once('`'));
        let mut origins = BTreeMap::new();
        for item in tokens(source).split(|token| is(token, ";")) {
            let mut names =
                item.iter().skip_while(|token| !is(token, "use")).skip(1).flat_map(names);
            if let Some(module) = names.find(|name| name != "crate") {
                origins.extend(names.map(|name| (name, module.clone())));
            }
        }
        Self { tour: rows.map(|(module, _)| module.into()).collect(), origins }
    }

    /// The modules that a file uses and may not. It is `depth` modules below the root, within `module`.
    fn forbidden(&self, module: &str, depth: usize, source: &str) -> BTreeSet<String> {
        // A module that the table leaves out, such as one of the core's seams, counts as above all of it.
        let row = |module: &str| self.tour.iter().position(|other| other == module);
        let origin = |name: String| {
            self.origins.get(&name).filter(|_| row(&name).is_none()).cloned().unwrap_or(name)
        };
        let used = taken_from_root(&tokens(source), depth).into_iter().map(origin);
        used.filter(|other| row(other) > row(module)).collect()
    }
}

fn tokens(source: &str) -> Vec<TokenTree> {
    source.parse::<TokenStream>().unwrap().into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// Every identifier in a token.
fn names(token: &TokenTree) -> Vec<String> {
    match token {
        TokenTree::Ident(name) => vec![name.to_string()],
        TokenTree::Group(group) => group.stream().into_iter().flat_map(|it| names(&it)).collect(),
        _ => Vec::new(),
    }
}

/// The first name of each path that begins at the crate's root, through `crate::` or through `super::`.
fn taken_from_root(tokens: &[TokenTree], depth: usize) -> Vec<String> {
    let mut found = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let steps = tokens[at..].chunks_exact(3);
        let supers = steps.take_while(|step| is(&step[0], "super") && is(&step[1], ":")).count();
        let is_crate = is(token, "crate") && tokens.get(at + 1).is_some_and(|next| is(next, ":"));
        if is_crate || supers == depth {
            match &tokens[at + 3 * supers.max(1)] {
                TokenTree::Group(list) => {
                    let list = Vec::from_iter(list.stream());
                    let paths = list.split(|token| is(token, ","));
                    found.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
                }
                name => found.push(name.to_string()),
            }
        } else if let TokenTree::Group(group) = token {
            let is_module =
                group.delimiter() == Delimiter::Brace && at >= 2 && is(&tokens[at - 2], "mod");
            if !(is_module && is(&tokens[at - 1], "tests")) {
                found.extend(taken_from_root(
                    &Vec::from_iter(group.stream()),
                    depth + usize::from(is_module),
                ));
            }
        }
    }
    found
}

/// Reports the forbidden imports of a file or a folder that is `depth` modules below the root.
fn check(root: &Root, module: &str, path: &Path, depth: usize) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if let Ok(entries) = fs::read_dir(path) {
        let paths = entries.map(|entry| entry.unwrap().path());
        return paths
            .map(|it| check(root, module, &it, depth + usize::from(!it.ends_with("mod.rs"))))
            .collect();
    }
    let forbidden = root.forbidden(module, depth, &fs::read_to_string(path).unwrap());
    forbidden.iter().map(|other| format!("{} uses `{other}`\n", path.display())).collect()
}

#[test]
fn each_folder_uses_only_those_above_it_in_the_tour() {
    let mut report = String::new();
    for source in CRATES {
        let root = Root::parse(&read(&format!("{source}/lib.rs")));
        for module in &root.tour {
            assert!(locate(source).join(module).is_dir(), "{source} has no folder `{module}`");
        }
        for path in fs::read_dir(locate(source)).unwrap().map(|entry| entry.unwrap().path()) {
            let module = path.file_stem().unwrap().to_str().unwrap();
            if module != "lib" {
                report += &check(&root, module, &path, 1);
            }
        }
    }
    assert!(report.is_empty(), "see the table in the crate's lib.rs:\n{report}");
}

#[test]
fn forbidden_imports_are_found_in_every_form() {
    let root = Root::parse(
        "//! | `low` | |\n//! | `high` | |\npub use high::{Tall, deep::Deep};\npub use low::Short;",
    );
    for source in [
        "use crate::high::Tall;",
        "use crate::{Short, Deep};",
        "use crate::{Short, high::{self, Tall}};",
        "use super::super::high;",
        "mod inner { use super::super::super::Tall; }",
        "fn f() { vec![crate::Tall::new()]; }",
    ] {
        assert_eq!(Vec::from_iter(root.forbidden("low", 2, source)), ["high"], "{source}");
        assert_eq!(
            root.forbidden("unlisted", 2, source).len(),
            1 + usize::from(source.contains("Short"))
        );
        assert!(root.forbidden("high", 2, source).is_empty(), "{source}");
    }
    let allowed = "/// [`crate::Tall`]\npub(crate) use super::high; mod tests { use crate::Tall; }";
    assert!(root.forbidden("low", 2, allowed).is_empty());
}

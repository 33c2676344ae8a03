//! The manual's links lead somewhere, its examples run, and its messages are the real ones.

mod guarantees;
mod layout;
mod page;
mod snippets;

use page::{Block, Page, locate, read};
use std::fs;
use std::path::Path;

/// The files that a Rust or C block may quote. `cargo test` runs those in Rust, and the tiers `c` and `firmware` the others.
const RUN_FILES: &[&str] = &[
    "drivers/conformance/tests/example/main.rs",
    "drivers/conformance/tests/example/pipes.rs",
    "embedded/examples/c/main.c",
    "host/c/examples/transfer.c",
    "host/tidewire/examples/transfer.rs",
    "tests/manual/tests/manual/guarantees.rs",
    "tests/manual/tests/manual/snippets.rs",
];
/// The pages that a crate includes for its doctests.
const DOCTESTED: [&str; 2] = ["README.md", "docs/firmware.md"];

/// Indentation and line breaks may differ between a page and the code that it quotes.
fn squeeze(text: &str) -> String {
    text.split_whitespace().collect()
}

fn untested_blocks(page: &Page) -> Vec<&str> {
    let sources: Vec<_> = RUN_FILES.iter().map(|name| squeeze(&read(name))).collect();
    let is_tested = |Block { language, code }: &Block| match language.as_str() {
        "sh" | "text" | "toml" => true,
        // `host/python/tests/test_manual.py` runs every one.
        "python" => true,
        "rust" if DOCTESTED.contains(&page.name.as_str()) => true,
        "rust" | "c" => sources.iter().any(|source| source.contains(&squeeze(code))),
        _ => false,
    };
    page.blocks.iter().filter(|block| !is_tested(block)).map(|block| block.code.as_str()).collect()
}

fn broken_links(page: &Page) -> Vec<&str> {
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = match file {
            "" => page.name.clone(),
            _ => Path::new(&page.name).with_file_name(file).display().to_string(),
        };
        locate(&target).exists()
            && (anchor.is_empty() || Page::open(&target).anchors.iter().any(|it| it == anchor))
    };
    let links = page.links.iter().map(String::as_str);
    links.filter(|link| !link.starts_with("https://") && !leads_somewhere(link)).collect()
}

fn assert_none(what: &str, find: fn(&Page) -> Vec<&str>) {
    let mut report = String::new();
    for page in Page::all() {
        report.extend(find(&page).iter().map(|found| format!("{}: {found}\n", page.name)));
    }
    assert!(report.is_empty(), "{what}:\n{report}");
}

/// The Rust sources under a folder.
fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn every_block_is_run_or_quotes_a_file_that_is() {
    assert_none("blocks that no test runs (see docs/contributing.md)", untested_blocks);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_none("broken links", broken_links);
}

#[test]
fn the_readme_links_every_page() {
    let readme = Page::open("README.md");
    for Page { name, .. } in Page::all() {
        assert!(name == readme.name || readme.links.contains(&name), "{name}");
    }
}

#[test]
fn the_first_example_fits_in_30_lines() {
    let blocks = Page::open("README.md").blocks;
    let example = blocks.iter().find(|block| block.language == "rust").unwrap();
    assert!(example.code.lines().count() <= 30);
}

#[test]
fn troubleshooting_quotes_real_messages() {
    let folders = ["channel/src", "core/src", "drivers/verbs/src", "host/tidewire/src"];
    let code = squeeze(&folders.map(|name| sources(&locate(name))).concat()).replace('\\', "");
    let messages = Page::open("docs/troubleshooting.md").keys;
    let parts = messages.iter().flat_map(|message| message.split("..."));
    let unknown: Vec<_> = parts.filter(|part| !code.contains(&squeeze(part))).collect();
    assert!(!messages.is_empty() && unknown.is_empty(), "no message says {unknown:#?}");
}

#[test]
fn faults_in_a_page_are_found() {
    let links = "[a](none.md) [b](c.md#none) ![c](none.svg) [d](#none) [e](c.md#installing)";
    let page = Page::parse("docs/c.md", links);
    assert_eq!(broken_links(&page), ["none.md", "c.md#none", "none.svg", "#none"]);

    for language in ["rust", "rust,ignore", "c", "py", ""] {
        let page = Page::parse("docs/c.md", &format!("```{language}\nunheard_of();\n```"));
        assert_eq!(untested_blocks(&page), ["unheard_of();\n"], "{language}");
    }
}

//! Quoting a user's text in an error, without the secret of any address in it.

use tidewire_channel::address::{ID_DIGITS, SCHEME};

/// What an error may quote of an address. It may be mistyped in any way, so the quote ends at the slash
/// after the port or at the first digits that look like an id, whichever comes first.
pub(super) fn cut_secret(text: &str) -> String {
    let place = text.find("://").map_or(0, |at| at + "://".len());
    let slash = text[place..].find('/').map(|at| place + at + 1);
    let digits =
        text.as_bytes().windows(ID_DIGITS).position(|run| run.iter().all(u8::is_ascii_hexdigit));
    match slash.into_iter().chain(digits).min() {
        Some(end) if end < text.len() => format!("{}…", &text[..end]),
        _ => text.into(),
    }
}

/// What an error may quote of any text, which may be an address that was given in the wrong place.
pub fn quote(text: &str) -> String {
    let has_address = text.to_ascii_lowercase().contains(SCHEME);
    if has_address { cut_secret(text) } else { text.into() }.chars().take(80).collect()
}

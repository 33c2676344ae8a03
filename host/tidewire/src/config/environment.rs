//! Settings from environment variables.

use super::{Setting, TOKEN};
use crate::Builder;
use std::collections::BTreeMap;
use std::sync::Once;
use tidewire_channel::address::unquoted;

const PREFIX: &str = "TIDEWIRE_";
/// Tidewire's variables that are not settings, and so draw no warning.
const OTHERS: [&str; 1] = ["TIDEWIRE_MEETING"];
/// The prefixes of variables that only tests read.
const TEST_PREFIXES: [&str; 2] = ["TIDEWIRE_TEST_", "TIDEWIRE_SIM_"];
/// Another program's variable stands in for a setting whose own is unset or empty.
const FALLBACKS: [(&str, &str); 1] = [("gid_index", "MC_GID_INDEX")];

/// Applies the process's variables. The builder remembers the first that cannot be read, and then fails to build.
pub(super) fn apply_environment(mut builder: Builder) -> Builder {
    static WARNED: Once = Once::new();
    let variables: BTreeMap<String, String> = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect();
    WARNED.call_once(|| {
        for warning in variables.keys().filter_map(|name| misspelling(name)) {
            tracing::warn!("{warning}");
        }
    });
    for setting in Setting::ALL {
        if setting.name == TOKEN {
            builder = builder
                .token(std::env::var_os(setting.variable()).unwrap_or_default().as_encoded_bytes());
            continue;
        }
        let fallback = FALLBACKS.iter().find(|fallback| fallback.0 == setting.name);
        let mut names =
            [setting.variable()].into_iter().chain(fallback.map(|other| other.1.into()));
        let given = names.find_map(|name| {
            variables.get_key_value(&name).filter(|given| !unquoted(given.1).is_empty())
        });
        let Some((name, text)) = given else { continue };
        match setting.apply(builder.clone(), name, text) {
            Ok(changed) => builder = changed,
            Err(_) => builder.rail_settings.note_mistake(name, text, setting.accepts),
        }
    }
    builder.rail_settings.has_own_devices = false;
    builder
}

/// The warning for a variable that looks like Tidewire's, and is not.
fn misspelling(name: &str) -> Option<String> {
    let known: Vec<_> =
        Setting::ALL.iter().map(Setting::variable).chain(OTHERS.map(Into::into)).collect();
    let upper = name.trim().to_ascii_uppercase();
    if !upper.starts_with("TI")
        || known.iter().any(|known| known == name)
        || TEST_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    {
        return None;
    }
    let close = known
        .iter()
        .map(|known| (strsim::levenshtein(&upper, known), known))
        .filter(|near| near.0 <= 2);
    let longer =
        || known.iter().find(|known| upper.len() > PREFIX.len() && known.starts_with(&upper));
    let advice = match close.min().map(|near| near.1).or_else(longer) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None if upper.starts_with(PREFIX) => format!("there are {}", known.join(", ")),
        None => return None,
    };
    Some(format!("the variable {} is not a setting, and is ignored; {advice}", name.escape_debug()))
}

//! Lists of devices to use and to leave alone.

use std::fmt;

/// Which ports may be used. The default allows all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceFilter {
    included: Vec<DevicePattern>,
    excluded: Vec<DevicePattern>,
}

/// A device's name in any letter case, or its start and `*`, and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DevicePattern {
    pub name: String,
    pub port: Option<u8>,
}

impl DeviceFilter {
    /// What [`parse`](Self::parse) accepts.
    pub const SYNTAX: &str = "a list of devices such as mlx5_0,mlx5_1:2, each a name, name:port or \
        prefix*, with ^ before those to leave out";

    /// Reads a list of `name`, `name:port` and `prefix*`, separated by commas, semicolons or spaces.
    /// All that follows a `^` or `!` is excluded. An empty list, `auto` and `all` allow everything.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.split(':').map(str::trim).collect::<Vec<_>>().join(":");
        let (included, excluded) = text.split_once(['^', '!']).unwrap_or((&text, ""));
        let mut filter = Self { included: patterns(included)?, excluded: patterns(excluded)? };
        let is_any = |pattern: &DevicePattern| {
            pattern.port.is_none()
                && ["auto", "all", "-1"].iter().any(|word| pattern.name.eq_ignore_ascii_case(word))
        };
        if filter.included.iter().any(is_any) {
            filter.included.clear();
        }
        filter
            .excluded
            .iter_mut()
            .filter(|pattern| is_any(pattern))
            .for_each(|all| all.name = "*".into());
        Some(filter)
    }

    /// Adds the entries of another list to this one's.
    pub fn extend(&mut self, other: Self) {
        self.included.extend(other.included);
        self.excluded.extend(other.excluded);
    }

    /// Whether it asks for particular devices.
    pub fn names_any(&self) -> bool {
        !self.included.is_empty()
    }

    pub(crate) fn included(&self) -> &[DevicePattern] {
        &self.included
    }

    pub(crate) fn excluded(&self) -> &[DevicePattern] {
        &self.excluded
    }
}

fn patterns(list: &str) -> Option<Vec<DevicePattern>> {
    // Quotes and brackets come from lists that were written for a shell or as JSON, and `=` from NCCL's.
    let items = list.split(|next: char| next.is_whitespace() || ",;^!=\"'[]".contains(next));
    items.filter(|item| !item.is_empty()).map(DevicePattern::parse).collect()
}

impl DevicePattern {
    fn parse(item: &str) -> Option<Self> {
        let (name, port) = match item.split_once([':', '/']) {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&port| port > 0)?)),
            None => (item, None),
        };
        let is_plain = |next: char| next.is_ascii_alphanumeric() || "_-.".contains(next);
        let is_name =
            !name.is_empty() && name.strip_suffix('*').unwrap_or(name).chars().all(is_plain);
        is_name.then(|| Self { name: name.into(), port })
    }

    pub fn is_wildcard(&self) -> bool {
        self.name.ends_with('*')
    }

    pub fn matches(&self, device: &str, port: u8) -> bool {
        let is_named = match self.name.strip_suffix('*') {
            Some(start) => {
                device.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
            }
            None => device.eq_ignore_ascii_case(&self.name),
        };
        // Port 0 stands for all of a device whose ports could not be counted.
        is_named && self.port.is_none_or(|wanted| wanted == port || port == 0)
    }
}

impl fmt::Display for DevicePattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        let cases = [
            (" a , b : 2,", "a b:2 ^"),
            ("a;b/1 c\r\n", "a b:1 c ^"),
            ("[\"a\", \"b\"]", "a b ^"),
            ("=a,b", "a b ^"),
            ("^a,b:1", "^ a b:1"),
            ("^=a, ^b", "^ a b"),
            ("mlx5_*,!mlx5_3", "mlx5_* ^ mlx5_3"),
            ("All,^a", "^ a"),
            ("^all", "^ *"),
            (" AUTO", "^"),
            ("", "^"),
        ];
        for (text, expected) in cases {
            let filter = DeviceFilter::parse(text).unwrap();
            let [included, excluded] = [filter.included, filter.excluded].map(|list| {
                list.iter().map(DevicePattern::to_string).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(format!("{included} ^ {excluded}").trim(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_no_list_is_refused() {
        for text in ["a:x", "a:", ":1", "a:0", "a:256", "a:1:2", "a*b", "é", "{a}"] {
            assert_eq!(DeviceFilter::parse(text), None, "{text}");
        }
    }
}

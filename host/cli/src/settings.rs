//! Values as people type them: in any letter case, with stray spaces.

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use std::ffi::OsStr;
use std::net::SocketAddr;
use tidewire::{Address, Driver};

/// The longest transfer that a benchmark makes.
pub const SIZE_BYTES_MAX: u64 = 1 << 30;
const DEFAULT_PORT: u16 = 7471;
const UNITS: [(&str, u64); 3] = [("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];

/// A setting that may be left to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto<T>(pub Option<T>);

/// One or more sizes, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes(pub Vec<u64>);

/// The value itself, in lower case.
pub fn plain(text: &str) -> String {
    text.trim_matches(|next: char| next.is_whitespace() || "\"'\u{feff}\u{200b}".contains(next))
        .to_lowercase()
}

pub fn is_auto(text: &str) -> bool {
    ["", "auto", "default", "-1"].contains(&&*plain(text))
}

pub fn driver(text: &str) -> Result<Auto<Driver>, String> {
    let driver = (!is_auto(text)).then(|| plain(text).parse()).transpose();
    driver.map(Auto).map_err(|error: tidewire::Error| format!("{error}, or auto"))
}

/// A name of one of `T`'s values.
pub fn name<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&plain(text), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        format!(
            "choose from {}",
            values.map(|value| value.get_name().to_owned()).collect::<Vec<_>>().join(", ")
        )
    })
}

/// A comma-separated list of sizes and ranges. A range doubles from its start, and includes its end.
pub fn sizes(text: &str) -> Result<Sizes, String> {
    let mut all = Vec::new();
    for item in text.split(',') {
        let ends = ["..=", "..", "-", ":"].iter().find_map(|mark| item.split_once(mark));
        let (first, last) = ends.unwrap_or((item, item));
        let (first, last) = (size(first)?, size(last)?);
        if first > last {
            return Err(format!("the range {:?} runs backwards", item.trim()));
        }
        all.extend(
            std::iter::successors(Some(first), |size| Some(size * 2))
                .take_while(|&size| size < last),
        );
        all.push(last);
    }
    Ok(Sizes(all))
}

fn size(text: &str) -> Result<u64, String> {
    // In "1,024" the comma is not meant to make a list.
    let bytes = tidewire::parse_bytes(text).filter(|_| !text.trim_start().starts_with('0'));
    bytes.filter(|bytes| (1..=SIZE_BYTES_MAX).contains(bytes)).ok_or_else(|| {
        format!("{:?} is not a size from 1 to 1G: write a number with no separators, such as 8, 4096, 64K or 4MiB", text.trim())
    })
}

/// A size in the largest unit that divides it.
pub fn show_size(bytes: u64) -> String {
    let unit = UNITS.iter().find(|(_, factor)| bytes > 0 && bytes.is_multiple_of(*factor));
    unit.map_or(format!("{bytes} B"), |(name, factor)| format!("{} {name}iB", bytes / factor))
}

/// A host name or IP address, with or without a port. [`with_port`] fills in one that is missing.
pub fn socket(text: &str) -> Result<SocketAddr, String> {
    tidewire::parse_socket(text, DEFAULT_PORT).map_err(|error| {
        format!("{error}: give HOST or HOST:PORT, such as 0.0.0.0:7471 or [::1]:7471")
    })
}

/// Puts the port of `-p` in the place of the default one.
pub fn with_port(mut address: SocketAddr, port: Option<u16>) -> anyhow::Result<SocketAddr> {
    if let Some(port) = port {
        anyhow::ensure!(
            [DEFAULT_PORT, port].contains(&address.port()),
            "-p is {port}, but the address {address} has another port"
        );
        address.set_port(port);
    }
    Ok(address)
}

/// Reads a worker's address, or a [`socket`]. With a plain function, clap's error would quote the secret.
#[derive(Clone)]
pub struct AddressParser;

impl TypedValueParser for AddressParser {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Address, clap::Error> {
        let text = text.to_string_lossy();
        let address = if text.contains('/') {
            Address::resolve(&text).map_err(|error| error.to_string())
        } else {
            socket(&text).map(Address::from)
        };
        address.map_err(|cause| {
            let flag = flag.map(Arg::to_string).unwrap_or_default();
            let message = format!("invalid value for '{flag}': {cause}");
            command.clone().error(ErrorKind::ValueValidation, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let cases: [(&str, &[u64]); 8] = [
            ("8", &[8]),
            (" 64 kb ", &[65_536]),
            ("4M,4MiB, 4 mB", &[4 << 20; 3]),
            ("1g", &[1 << 30]),
            ("8..32", &[8, 16, 32]),
            ("1K-3K", &[1024, 2048, 3072]),
            ("2:4, 100B", &[2, 4, 100]),
            ("8..=8", &[8]),
        ];
        for (text, expected) in cases {
            assert_eq!(sizes(text), Ok(Sizes(expected.into())), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_size_is_refused() {
        for text in [
            "",
            "0",
            "1.024",
            "2G",
            "1,024",
            "8,",
            "-8",
            "16..8",
            "4X",
            "K",
            "99999999999999999999",
            "4é",
        ] {
            assert!(sizes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_port_is_optional_and_a_host_is_not() {
        let read = ["127.0.0.1", " 127.0.0.1:9 ", "::1", "[::1]", "[::1]:9"]
            .map(|text| socket(text).unwrap().to_string());
        assert_eq!(read, ["127.0.0.1:7471", "127.0.0.1:9", "[::1]:7471", "[::1]:7471", "[::1]:9"]);
        for text in ["7471", ":7471", "", "127.0.0.1:99999"] {
            assert!(socket(text).is_err(), "{text}");
        }
    }
}

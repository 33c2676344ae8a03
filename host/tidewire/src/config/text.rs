//! Values as people type them: in any letter case, with stray spaces or quotes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;
use tidewire_channel::address::unquoted;

fn plain(text: &str) -> String {
    unquoted(text).to_ascii_lowercase()
}

/// Whether the value leaves the matter to Tidewire.
pub(super) fn is_auto(text: &str) -> bool {
    ["", "auto", "default", "-1"].contains(&&*plain(text))
}

/// A whole number in `range`: decimal, or hexadecimal after `0x`.
pub(super) fn number<T: TryFrom<u64> + PartialOrd>(
    text: &str,
    range: RangeInclusive<T>,
) -> Option<T> {
    let text = plain(text);
    let number =
        text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16));
    number.ok()?.try_into().ok().filter(|number| range.contains(number))
}

/// One or more items, with commas, semicolons or spaces between them.
pub(super) fn list<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items = text.split([',', ';', ' ', '\t']).map(unquoted).filter(|item| !item.is_empty());
    items.map(parse).collect::<Option<Vec<_>>>().filter(|list| !list.is_empty())
}

/// Reads a number of bytes, such as `4096`, `1.5M`, `4MiB` or `64 kb`. `K`, `KB` and `KiB` all mean
/// 1,024, and so on.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = measure(text)?.replace("bytes", "b").replace("byte", "b");
    // "1.024" is no fraction of a byte: its writer may mean 1,024.
    let is_doubtful = text.contains('.') && !text.contains(['k', 'm', 'g', 't']);
    parse_size::Config::new().with_binary().parse_size(text).ok().filter(|_| !is_doubtful)
}

/// Reads a time with its unit, such as `500ms`, `1.5 s` or `1h 30min`.
pub fn parse_time(text: &str) -> Option<Duration> {
    let text = format!("0{}", measure(text)?).replace(['\u{b5}', '\u{3bc}'], "u");
    humantime::parse_duration(&text).ok().filter(|_| text.ends_with(char::is_alphabetic))
}

/// The text of a number with a unit, without spaces. One between digits may be a typing error, or part two values.
fn measure(text: &str) -> Option<String> {
    let text = plain(text);
    let (words, is_digit) =
        (Vec::from_iter(text.split_whitespace()), |it: char| it.is_ascii_digit());
    let is_split =
        words.windows(2).any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit));
    (!is_split && text.contains(is_digit)).then(|| words.concat())
}

/// A positive time that a count of microseconds can hold.
pub(super) fn duration(text: &str) -> Option<Duration> {
    parse_time(text).filter(|duration| (1..=u64::MAX.into()).contains(&duration.as_micros()))
}

/// Reads `HOST` or `HOST:PORT`. An IPv6 address may have a zone, and needs brackets only where its port could be
/// taken for a part of it. A name gives its first IPv4 address, or else its first.
pub fn parse_socket(text: &str, default_port: u16) -> io::Result<SocketAddr> {
    let invalid = |cause| io::Error::new(ErrorKind::InvalidInput, cause);
    let text = unquoted(text);
    let is_ipv6 = text.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    let has_port = !text.ends_with(']')
        && (!is_ipv6 || text.split_once('%').is_some_and(|(_, zone)| zone.contains(':')));
    let (host, port) = match text.rsplit_once(':').filter(|_| has_port) {
        Some((host, port)) => {
            (host, port.trim().parse().map_err(|_| invalid("the port is not from 0 to 65535"))?)
        }
        None => (text, default_port),
    };
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    // The resolver would take a bare port, or an address that is cut short, for an IPv4 address.
    if host.parse::<IpAddr>().is_err()
        && host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        return Err(invalid("the host is missing, or is not a whole IP address"));
    }
    let found = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let mut socket = found.ok_or_else(|| invalid("the name has no address"))?;
    socket.set_ip(socket.ip().to_canonical());
    Ok(socket)
}

/// `HOST:PORT`, also as the URL that a scraper is given.
pub(super) fn http_socket(text: &str) -> Option<SocketAddr> {
    let text = plain(text);
    let place =
        text.trim_start_matches("http://").trim_end_matches("/metrics").trim_end_matches('/');
    // Nobody could find a port that was left to chance.
    parse_socket(place, 0).ok().filter(|socket| socket.port() != 0 || place.ends_with(":0"))
}

pub(super) fn switch(text: &str) -> Option<bool> {
    let is_any =
        |words: [&str; 4]| words.iter().any(|word| unquoted(text).eq_ignore_ascii_case(word));
    let is_on = is_any(["on", "yes", "true", "1"]);
    (is_on || is_any(["off", "no", "false", "0"])).then_some(is_on)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_read_in_every_form_that_people_type() {
        for (texts, expected) in [
            (
                &["127.0.0.1:9", " \"127.0.0.1 : 9\"\r", "LOCALHOST:9", "[::ffff:127.0.0.1]:9"][..],
                "127.0.0.1:9",
            ),
            (&["127.0.0.1", "localhost"], "127.0.0.1:7"),
            (&["::1", "[::1]", "0:0:0:0:0:0:0:1", "[::1]:7", "0:0:0:0:0:0:0:1:7"], "[::1]:7"),
            (&["::", "[::]", ":::7"], "[::]:7"),
            (&["FD00::5:50000", "[fd00::5]:50000"], "[fd00::5]:50000"),
            (&["fe80::1%lo", "[fe80::1%lo]", "[fe80::1%1]:7", "fe80::1%lo:7"], "[fe80::1%1]:7"),
        ] {
            for text in texts {
                assert_eq!(parse_socket(text, 7).unwrap().to_string(), expected, "{text}");
            }
        }
        for text in ["", "7471", ":7471", "10.0.5", "127.0.0.1:65536", "127.0.0.1:", "[::1]:x"] {
            assert_eq!(
                parse_socket(text, 7).unwrap_err().kind(),
                ErrorKind::InvalidInput,
                "{text}"
            );
        }
        let url = http_socket("HTTP://127.0.0.1:9400/metrics");
        assert_eq!((url, http_socket("127.0.0.1")), ("127.0.0.1:9400".parse().ok(), None));
    }

    #[test]
    fn what_could_mean_two_things_is_no_size_and_no_time() {
        assert_eq!(["1.5M", "1536 KiB", "1572864 bytes"].map(parse_bytes), [Some(3 << 19); 3]);
        assert_eq!(["1.024", "1,024", "1 024", "K", "-1"].map(parse_bytes), [None; 5]);
        assert_eq!(
            ["1.5 MIN", "1m 30s", "90000ms"].map(parse_time),
            [Some(Duration::from_secs(90)); 3]
        );
        assert_eq!(["0", "90", "1 5s", "s", "1,5s"].map(parse_time), [None; 5]);
    }
}

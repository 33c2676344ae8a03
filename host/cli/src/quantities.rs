//! Counts, times, bandwidths and CPUs as people type them.

use crate::settings::plain;
use std::time::Duration;

/// The most operations that can be asked for.
pub const ITERS_MAX: u64 = 1 << 40;
const TIME_MAX: Duration = Duration::from_secs(30 * 86_400);

/// The CPUs of the end that leads and of the end that serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpus(pub usize, pub usize);

/// How much work to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(u64),
    Time(Duration),
}

/// How fast a paced load goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    OpsPerS(f64),
    GbitPerS(f64),
}

/// A whole number from 1 to `MAX`.
pub fn count<const MAX: u64>(text: &str) -> Result<u64, String> {
    let count = plain(text).parse().ok().filter(|count| (1..=MAX).contains(count));
    count.ok_or_else(|| format!("give a whole number from 1 to {MAX}, with no separators"))
}

/// A decimal number and the unit after it.
fn measure(text: &str) -> Option<(f64, String)> {
    let text = plain(text);
    let end = text.find(|next: char| !next.is_ascii_digit() && next != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start().into()))
}

/// A time with its unit, which may be zero.
fn time(text: &str) -> Option<Duration> {
    tidewire::parse_time(text).filter(|time| *time <= TIME_MAX)
}

/// A positive time. A bare number is in seconds, as in perftest.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = time(text).or_else(|| time(&format!("{}s", plain(text))));
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "give a time from 1ns to 720h, such as 500ms, 10s or 2min".into())
}

/// A positive time, whose unit cannot be guessed.
pub fn latency(text: &str) -> Result<Duration, String> {
    time(text).filter(|time| !time.is_zero()).ok_or_else(|| {
        "give a time from 1ns to 720h with its unit, such as 900ns, 2.5us or 1ms".into()
    })
}

/// A time, or a bare count.
pub fn amount(text: &str) -> Result<Amount, String> {
    let count = plain(text).parse().ok().filter(|&count| count <= ITERS_MAX).map(Amount::Count);
    count.or_else(|| time(text).map(Amount::Time)).ok_or_else(|| {
        format!(
            "give a time from 1ns to 720h with its unit, such as 100ms, or up to {ITERS_MAX} \
             operations, or 0 for none"
        )
    })
}

/// A bandwidth in Gbit/s. `Gb/s` and `GB/s` differ only in case, so neither is taken.
pub fn gbit_per_s(text: &str) -> Result<f64, String> {
    let scaled = |(number, unit): (f64, String)| match &*unit {
        "" | "g" | "gbit" | "gbit/s" | "gbps" => Some(number),
        "m" | "mbit" | "mbit/s" | "mbps" => Some(number / 1e3),
        _ => None,
    };
    let rate = measure(text).and_then(scaled).filter(|rate| rate.is_normal());
    rate.ok_or_else(|| "give bits a second above 0, such as 90, 12.5Gbit/s or 800Mbps".into())
}

/// Operations or bits a second. A bare `M` or `G` could be either, so neither is taken.
pub fn pace(text: &str) -> Result<Pace, String> {
    let scaled = |(number, unit): (f64, String)| match unit.strip_suffix("/s").unwrap_or(&unit) {
        "" | "op" | "ops" => Some(Pace::OpsPerS(number)),
        "k" | "kop" | "kops" => Some(Pace::OpsPerS(number * 1e3)),
        "mop" | "mops" => Some(Pace::OpsPerS(number * 1e6)),
        "m" | "g" => None,
        _ => gbit_per_s(text).ok().map(Pace::GbitPerS),
    };
    measure(text).filter(|(number, _)| number.is_normal()).and_then(scaled).ok_or_else(|| {
        "give operations a second, such as 5000, 20k or 1.5Mops, or bits, such as 10Gbps or 800Mbit/s".into()
    })
}

/// `A,B`, or one CPU for both.
pub fn cpus(text: &str) -> Result<Cpus, String> {
    let (text, limit) = (plain(text), rustix::thread::CpuSet::MAX_CPU);
    let (first, second) = text.split_once([',', ';']).unwrap_or((&text, &text));
    let cpu = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < limit);
    let cpus = cpu(first).zip(cpu(second)).map(|(first, second)| Cpus(first, second));
    cpus.ok_or_else(|| format!("give two CPU numbers below {limit}, such as 2,4"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_any_case_and_with_stray_spaces() {
        for text in ["90", "1.5 MIN", " 90 Seconds ", "90000ms", "\"90s\"", "0.025h", "90\u{a0}s\r"]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["2.5us", "2.5 \u{b5}s", "2.5\u{3bc}S", "2500 NS", ".0025ms"] {
            assert_eq!(latency(text), Ok(Duration::from_nanos(2500)), "{text}");
        }
        for text in ["12.5", "12.5G", " 12.5 GBit/s", "12.5Gbps", "12500 Mbit/s"] {
            assert_eq!(gbit_per_s(text), Ok(12.5), "{text}");
        }
        let amounts = [Amount::Count(0), Amount::Count(100), Amount::Time(Duration::from_secs(1))];
        assert_eq!(["0", " 100", "1 S"].map(amount), amounts.map(Ok));
        assert_eq!(["2,4", " 2 ; 4 ", "3"].map(cpus), [Cpus(2, 4), Cpus(2, 4), Cpus(3, 3)].map(Ok));
        for text in ["20000", "20K", "20 k/s", "20000 ops/s", "0.02Mops"] {
            assert_eq!(pace(text), Ok(Pace::OpsPerS(20e3)), "{text}");
        }
        assert_eq!(["2.5Gbps", "2500 Mbit/s"].map(pace), [Pace::GbitPerS(2.5); 2].map(Ok));
        assert_eq!(count::<16>(" 16\r"), Ok(16));
    }

    #[test]
    fn a_number_that_does_not_fit_is_refused() {
        // Each of these is 1 if it is cut to 32 or 64 bits.
        for text in ["4294967297", "18446744073709551617"] {
            assert!(count::<16>(text).is_err() && cpus(text).is_err() && duration(text).is_err());
        }
        for text in ["18446744073709551617ns", "720.0001h", "0.4ns", "0.6ns"] {
            assert!(duration(text).is_err() && latency(text).is_err(), "{text}");
            assert!(amount(text).is_err(), "{text}");
        }
        assert!(amount("1099511627777").is_err() && gbit_per_s(&"9".repeat(400)).is_err());
        assert_eq!(["720h", "1ns"].map(duration), [TIME_MAX, Duration::from_nanos(1)].map(Ok));
        assert_eq!(amount("1099511627776"), Ok(Amount::Count(ITERS_MAX)));
    }

    #[test]
    fn what_is_doubtful_is_refused() {
        for text in
            ["", "0", "-1", "1,5", "1,000", "nan", "inf", "1e999", "1.2.3", "5 parsecs", "é"]
        {
            assert!(duration(text).is_err() && gbit_per_s(text).is_err(), "{text}");
            assert!(latency(text).is_err() && count::<16>(text).is_err(), "{text}");
        }
        assert!(["10G", "10M", "10GB/s", "0", "1,000"].iter().all(|text| pace(text).is_err()));
        assert!(latency("5").is_err() && duration("721h").is_err() && amount("1.5").is_err());
        assert!(gbit_per_s("12 GB/s").is_err() && count::<16>("17").is_err());
        for text in ["", "1,", "1,2,3", "0-3", "1,99999", "a,b"] {
            assert!(cpus(text).is_err(), "{text}");
        }
    }
}

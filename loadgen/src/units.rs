//! Sizes, times and counts, as people write and read them.

use std::time::Duration;

use crate::ledger::STAMP_LEN;

const MAX_SIZE: usize = 128 << 20;

fn number_and_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()))
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = number_and_unit(text);
    let unit: usize = match unit {
        "" | "B" => 1,
        "K" | "KiB" => 1 << 10,
        "M" | "MiB" => 1 << 20,
        _ => return Err("the unit is B, KiB or MiB".into()),
    };
    let size = number.parse().ok().and_then(|number| unit.checked_mul(number));
    size.filter(|size| (STAMP_LEN..=MAX_SIZE).contains(size))
        .ok_or_else(|| format!("expected a size from {STAMP_LEN} bytes to {}MiB", MAX_SIZE >> 20))
}

pub fn parse_time_or_zero(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = number_and_unit(text);
    let unit = match unit {
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        _ => return Err("the unit is us, ms, s, m or h"),
    };
    let seconds = number.parse().ok().map(|number: f64| number * unit);
    let seconds = seconds.filter(|seconds| (0.0..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a time of up to 1000000s")
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = parse_time_or_zero(text)?;
    (time >= Duration::from_micros(1)).then_some(time).ok_or("expected a time of 1us or more")
}

pub fn time(micros: f64) -> String {
    match micros {
        ..1.0 => format!("{:.0} ns", micros * 1e3),
        ..10.0 => format!("{micros:.2} µs"),
        ..1e3 => format!("{micros:.0} µs"),
        ..1e5 => format!("{:.2} ms", micros / 1e3),
        ..1e6 => format!("{:.0} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}

pub fn bytes(count: f64) -> String {
    const MIB: f64 = (1 << 20) as f64;
    match count {
        ..0.0 => format!("-{}", bytes(-count)),
        ..MIB => format!("{} B", grouped(count.round() as u64)),
        _ => format!("{:.1} MiB", count / MIB),
    }
}

pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Text from a file or a broker, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let is_command = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let show = |c: char| if is_command(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect()
}

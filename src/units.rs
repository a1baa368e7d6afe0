//! Sizes, times, counts and codes in words.

use nix::sys::signal::Signal;
use unicode_width::UnicodeWidthChar;

pub const MIB: u64 = 1 << 20;

/// Three significant digits, in binary units.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let scaled = UNITS.iter().zip(1..).map(|(unit, power)| (bytes as f64 / 1024f64.powi(power), unit));
    let (value, unit) = scaled.into_iter().find(|(value, _)| *value < 999.5).unwrap_or((0.0, &""));
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

/// Two significant digits, for an estimate.
pub fn rough_size(bytes: u64) -> String {
    match bytes as f64 / (1024 * MIB) as f64 {
        ..0.95 => format!("{} MiB", (bytes / MIB).next_multiple_of(10)),
        gib @ ..9.95 => format!("{gib:.1} GiB"),
        gib => format!("{} GiB", number(gib.round() as u64)),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Such as "Do this, do that, and do the other."
pub fn sentence_of(clauses: &[String]) -> String {
    let text = match clauses {
        [earlier @ .., last] if !earlier.is_empty() => format!("{}, and {last}", earlier.join(", ")),
        _ => clauses.concat(),
    };
    capitalised(&text) + "."
}

pub fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 => format!("{seconds:.3} s"),
        1..100 => format!("{seconds:.1} s"),
        100..3600 => format!("{} min {} s", whole / 60, whole % 60),
        3600..172_800 => format!("{} h {} min", whole / 3600, whole / 60 % 60),
        _ => format!("{} days {} h", whole / 86_400, whole / 3600 % 24),
    }
}

pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `noun` is singular, and takes a regular plural.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

/// Terminals disagree on the width of an emoji sequence. Counting each of its parts gives the widest.
fn columns_of(character: char) -> usize {
    const AS_EMOJI: char = '\u{fe0f}';
    if character == AS_EMOJI { 1 } else { character.width().unwrap_or(1) }
}

/// How many columns of a terminal `text` takes.
pub fn columns(text: &str) -> usize {
    text.chars().map(columns_of).sum()
}

/// As much of `text` as fits in `width` columns, and the rest.
pub fn split_at_column(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let overflow = text.char_indices().find(|&(_, character)| {
        used += columns_of(character);
        used > width
    });
    text.split_at(overflow.map_or(text.len(), |(index, _)| index))
}

/// To at most `width` columns.
pub fn shorten(text: &str, width: usize) -> String {
    if columns(text) <= width {
        text.to_owned()
    } else {
        format!("{}…", split_at_column(text, width.saturating_sub(1)).0)
    }
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn process_name(rank: Option<u32>, pid: u32) -> String {
    match (rank, pid) {
        (Some(rank), _) => format!("rank {rank}"),
        // A snapshot does not give its pid.
        (None, 0) => "the snapshot".to_owned(),
        (None, _) => format!("pid {pid}"),
    }
}

/// Such as `0-3, 7`.
pub fn ranges(numbers: impl Iterator<Item = u32>) -> String {
    let sorted: Vec<u32> = numbers.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let describe = |run: &[u32]| {
        if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() }
    };
    sorted.chunk_by(|one, next| one + 1 == *next).map(describe).collect::<Vec<_>>().join(", ")
}

/// A CUDA version as the API encodes it, such as 12040.
pub fn cuda_version(encoded: u32) -> String {
    format!("{}.{}", encoded / 1000, encoded % 1000 / 10)
}

/// Signals past SIGTERM are given by number.
pub fn signal_name(signal: u32) -> String {
    match Signal::try_from(signal as i32) {
        Ok(known) if known <= Signal::SIGTERM => known.to_string(),
        _ => format!("signal {signal}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_three_digits() {
        let sizes = [0, 1023, 1024, 164 << 20, (1000 << 20) - 1, 16 << 30, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.00 KiB", "164 MiB", "0.98 GiB", "16.0 GiB", "16.0 EiB"]);
    }

    #[test]
    fn counts_and_times_read_as_words() {
        assert_eq!([counted(1, "tensor"), counted(12_345, "process")], ["1 tensor", "12,345 processes"]);
        assert_eq!(
            [0.25, 3.21, 130.0, 7300.0, 387_467.0].map(duration),
            ["0.250 s", "3.2 s", "2 min 10 s", "2 h 1 min", "4 days 11 h"]
        );
    }
}

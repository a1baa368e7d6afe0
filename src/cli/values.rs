//! Parsers of the times, moments and sizes that options take.

use crate::report::At;

const A_TIME: &str = "a time such as 2.5, 90s or 1h30m";

/// In microseconds.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let as_duration = || text.parse().map(|duration: jiff::SignedDuration| duration.as_secs_f64());
    match text.parse::<f64>().or_else(|_| as_duration()) {
        Ok(seconds) if seconds >= 0.0 => Ok((seconds * 1e6).round() as u64),
        _ => Err(format!("expected {A_TIME}")),
    }
}

pub fn parse_moment(text: &str) -> Result<At, String> {
    match text.to_ascii_lowercase().as_str() {
        "oom" => Ok(At::Oom),
        "peak" => Ok(At::Peak),
        "end" => Ok(At::End),
        _ => parse_time(text).map(At::Time).map_err(|_| format!("expected oom, peak, end, or {A_TIME}")),
    }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    vramwhy_format::parse_size(text)
        .ok_or_else(|| "expected a size such as 24G, \"24 GiB\" or 24576MiB".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_as_people_type_them() {
        assert_eq!(parse_moment("OOM"), Ok(At::Oom));
        for text in ["90", "90s", "90.0 s", "1m30s", "1 min 30 s"] {
            assert_eq!(parse_moment(text), Ok(At::Time(90_000_000)), "{text}");
        }
        assert!(["-1", "nan", "soon"].iter().all(|text| parse_moment(text).is_err()));
    }
}

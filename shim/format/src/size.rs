//! Sizes as people type them. Both the shim and `vramwhy run` read `VRAMWHY_MAX_SIZE`.

/// Reads `24G`, `24GB`, `24 GiB`, `1.5m` or a count of bytes. Every unit is a power of 1,024, as
/// it is in the sizes of graphics cards.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return None,
    };
    let bytes = number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["24G", "24GB", " 24 GiB ", "24576MiB", "25769803776"] {
            assert_eq!(parse_size(text), Some(24 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5k"), Some(1536));
        for text in ["", "G", "-1", "1,5G", "12 parsecs", "99999999999T"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}

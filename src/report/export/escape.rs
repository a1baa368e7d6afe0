//! JSON that is safe to print: a recording's strings keep their value, and cannot control a terminal.

use std::io::{self, Write};

use crate::report::text::page::printable;

/// serde_json escapes only the controls below U+0020. This escapes the others, and the marks that
/// reorder text. Outside its strings JSON is plain ASCII, so the text need not be parsed.
/// A newline follows.
pub fn write_json(out: &mut dyn Write, json: &str) -> io::Result<()> {
    if json.bytes().fold(0, u8::max) < 0x7f {
        out.write_all(json.as_bytes())?;
    } else {
        let mut safe = String::with_capacity(json.len());
        for c in json.chars() {
            match c >= '\x7f' && printable(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
                true => safe += &format!("\\u{:04x}", c as u32),
                false => safe.push(c),
            }
        }
        out.write_all(safe.as_bytes())?;
    }
    out.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_escaped_and_the_value_is_kept() {
        let (name, mut out) = ("é\u{1b}[2J\u{9b}\u{7f}\u{202e}\\", Vec::new());
        super::write_json(&mut out, &serde_json::to_string(name).unwrap()).unwrap();
        assert_eq!(out, "\"é\\u001b[2J\\u009b\\u007f\\u202e\\\\\"\n".as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), name);
    }
}

//! JSON that is safe to print on a terminal.

use std::io::{self, Write};

use serde::Serialize;

use super::text::page::is_control;

/// JSON lets a string hold C1 and bidirectional controls as they are. This writes them as escapes,
/// which a parser reads as the same text. serde_json never splits a character between two writes.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().copied().fold(0, u8::max) < 0x7f {
            return self.0.write(bytes);
        }
        for character in String::from_utf8_lossy(bytes).chars() {
            match character >= '\x7f' && is_control(character) {
                true => write!(self.0, "\\u{:04x}", u32::from(character))?,
                false => write!(self.0, "{character}")?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Indented, and with a newline at the end.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(Escaping(&mut *out), value)?;
    writeln!(out)
}

/// On one line.
pub fn write_line(out: &mut dyn Write, value: &impl Serialize, scratch: &mut Vec<u8>) -> io::Result<()> {
    scratch.clear();
    serde_json::to_writer(&mut *scratch, value)?;
    scratch.push(b'\n');
    Escaping(out).write_all(scratch)
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_escaped_and_the_value_is_kept() {
        let (name, mut out) = ("é\u{1b}[2J\u{9b}\u{7f}\u{202e}\\", Vec::new());
        super::write(&mut out, &name).unwrap();
        assert_eq!(out, "\"é\\u001b[2J\\u009b\\u007f\\u202e\\\\\"\n".as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), name);
    }
}

//! CPython's three encodings of "which line is this instruction on".

#[derive(Clone, Copy)]
pub enum LineTable {
    /// 3.9: pairs of (bytes to advance, lines to advance).
    Lnotab,
    /// 3.10: pairs of (bytes covered, lines to advance), where -128 means "no line".
    Ranges,
    /// 3.11 and later: entries of varying length, each starting with a byte whose top bit is set.
    Locations,
}

impl LineTable {
    /// The line of the instruction `offset` bytes into the bytecode, or 0 if it has none.
    pub fn line(self, table: &[u8], first_line: i32, offset: isize) -> u32 {
        let line = match self {
            _ if offset < 0 => Some(first_line),
            Self::Lnotab => Some(from_lnotab(table, first_line, offset)),
            Self::Ranges => from_spans(table.chunks_exact(2).map(range), first_line, offset),
            Self::Locations => {
                from_spans(table.chunk_by(|_, next| next & 0x80 == 0).map(location), first_line, offset)
            }
        };
        line.and_then(|line| line.try_into().ok()).unwrap_or(0)
    }
}

fn from_lnotab(table: &[u8], first_line: i32, offset: isize) -> i32 {
    let mut start = 0;
    let reached = table.chunks_exact(2).take_while(|pair| {
        start += isize::from(pair[0]);
        start <= offset
    });
    reached.fold(first_line, |line, pair| line.wrapping_add((pair[1] as i8).into()))
}

/// Some bytes of bytecode, and how far their line is from the last one, if they have a line.
type Span = (isize, Option<i32>);

fn from_spans(spans: impl Iterator<Item = Span>, mut line: i32, offset: isize) -> Option<i32> {
    let mut end = 0;
    for (len, advance) in spans {
        end += len;
        line = line.wrapping_add(advance.unwrap_or(0));
        if offset < end {
            return advance.map(|_| line);
        }
    }
    None
}

fn range(pair: &[u8]) -> Span {
    let advance = match pair[1] as i8 {
        i8::MIN => None,
        advance => Some(advance.into()),
    };
    (pair[0].into(), advance)
}

fn location(entry: &[u8]) -> Span {
    let advance = match entry[0] >> 3 & 15 {
        15 => None,
        13 | 14 => Some(signed_varint(&entry[1..])),
        form @ 10..=12 => Some(i32::from(form) - 10),
        _ => Some(0),
    };
    (2 * (isize::from(entry[0] & 7) + 1), advance)
}

/// Six bits a byte, low bits first, with the sign in the lowest.
fn signed_varint(bytes: &[u8]) -> i32 {
    let len = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(bytes.len(), |last| last + 1);
    let value = bytes[..len].iter().rev().fold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1) as i32;
    if value & 1 == 1 { -magnitude } else { magnitude }
}

//! Reads a file, a function and a line out of a code object.

use super::layout::{Layout, Position, RunningFrame};
use crate::raw::read;

const OWNED_BY_GENERATOR: u8 = 1;
/// Longer names are cut; no real path or identifier comes near.
const MAX_CHARACTERS: usize = 4096;

/// `None` for a frame that has not begun, which Python's tracebacks leave out too.
///
/// # Safety
/// `running` must be one of the calling thread's own frames, in an interpreter with `layout`.
pub unsafe fn describe(layout: &Layout, running: &RunningFrame) -> Option<(Vec<u8>, Vec<u8>, u32)> {
    let code = running.code;
    // SAFETY: the frame keeps its code object alive, and that keeps its strings and line table,
    // none of which change. A bytes object has its length after the header, and its data after that
    // and a hash.
    unsafe {
        let offset = bytecode_offset(layout, running)?;
        let table: usize = read(code, layout.line_table);
        let table =
            std::slice::from_raw_parts((table + layout.header + 16) as *const u8, read(table, layout.header));
        let line = layout.line_format.line(table, read(code, layout.first_line), offset);
        Some((string(layout, read(code, layout.file)), string(layout, read(code, layout.function)), line))
    }
}

/// # Safety
/// As for [`describe`].
unsafe fn bytecode_offset(
    layout: &Layout,
    &RunningFrame { frame, code, position }: &RunningFrame,
) -> Option<isize> {
    match layout.position {
        Position::Index { unit, .. } => Some(position as isize * unit as isize),
        // SAFETY: the caller's promise. An array of bytecode copies is freed only once every thread
        // has passed through the interpreter, and the frame's index is within it.
        Position::Pointer { owner, bytecode, first_traceable, copies, .. } => unsafe {
            let start = match copies {
                Some((index, array)) => read(read(code, array), 8 + 8 * read::<i32>(frame, index) as usize),
                None => code + bytecode,
            };
            let offset = position.wrapping_sub(start) as isize;
            let has_begun = offset >= 2 * read::<i32>(code, first_traceable) as isize;
            if has_begun || read::<u8>(frame, owner) == OWNED_BY_GENERATOR { Some(offset) } else { None }
        },
    }
}

/// A `str` as UTF-8, with the bytes of an undecodable file name put back as they were.
///
/// # Safety
/// `object` must be a live `str` in an interpreter with `layout`.
unsafe fn string(layout: &Layout, object: usize) -> Vec<u8> {
    let strings = layout.strings;
    // SAFETY: the length, the hash and the state follow the header of every str.
    let len: usize = unsafe { read(object, layout.header) };
    // SAFETY: as above.
    let state: u32 = unsafe { read(object, layout.header + 16) };
    let flags = state >> strings.kind_shift;
    let width = flags & 7;
    let compact = flags & 8 != 0;
    let ascii = flags & 16 != 0;
    let data = match (compact, ascii) {
        (true, true) => object + strings.ascii_data,
        (true, false) => object + strings.compact_data,
        // SAFETY: a str that is not compact has a pointer where a compact one has its data.
        (false, _) => unsafe { read(object, strings.compact_data) },
    };
    let mut text = Vec::new();
    for index in 0..len.min(MAX_CHARACTERS) {
        // SAFETY: the data holds `len` characters of `width` bytes.
        let point = unsafe {
            match width {
                1 => read::<u8>(data, index).into(),
                2 => read::<u16>(data, index * 2).into(),
                4 => read::<u32>(data, index * 4),
                _ => break,
            }
        };
        match point {
            0xdc80..=0xdcff => text.push(point as u8),
            _ => {
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }
    text
}

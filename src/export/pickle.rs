//! Writes a pickle of protocol 4, a value at a time.
//!
//! It keeps to the opcodes that the JavaScript of PyTorch's viewer knows, which has no POP. None of
//! them can run code.

use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

const PROTO: u8 = 0x80;
const STOP: u8 = b'.';
const MARK: u8 = b'(';
const EMPTY_DICT: u8 = b'}';
const SETITEMS: u8 = b'u';
const EMPTY_LIST: u8 = b']';
const APPEND: u8 = b'a';
const TUPLE2: u8 = 0x86;
const NEWTRUE: u8 = 0x88;
const NEWFALSE: u8 = 0x89;
const BININT1: u8 = b'K';
const BININT: u8 = b'J';
const LONG1: u8 = 0x8a;
const BINUNICODE: u8 = b'X';
const MEMOIZE: u8 = 0x94;
const BINGET: u8 = b'h';
const LONG_BINGET: u8 = b'j';

/// `K` names the values that are written once and then referred to.
pub struct Pickle<K> {
    pending: Vec<u8>,
    memo: FxHashMap<K, u32>,
}

impl<K: Hash + Eq> Pickle<K> {
    pub fn new() -> Self {
        Self { pending: vec![PROTO, 4], memo: FxHashMap::default() }
    }

    pub fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }

    pub fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.pending.push(STOP);
        self.flush(out)
    }

    fn put(&mut self, opcode: u8, argument: &[u8]) -> &mut Self {
        self.pending.push(opcode);
        self.pending.extend_from_slice(argument);
        self
    }

    pub fn int(&mut self, value: impl Into<i128>) -> &mut Self {
        let value: i128 = value.into();
        if let Ok(byte) = u8::try_from(value) {
            return self.put(BININT1, &[byte]);
        }
        if let Ok(word) = i32::try_from(value) {
            return self.put(BININT, &word.to_le_bytes());
        }
        // Two's complement, with room for the sign.
        let len = (128 - value.unsigned_abs().leading_zeros() as usize) / 8 + 1;
        self.put(LONG1, &[len as u8]).pending.extend_from_slice(&value.to_le_bytes()[..len]);
        self
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.put(if value { NEWTRUE } else { NEWFALSE }, &[])
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.put(BINUNICODE, &(text.len() as u32).to_le_bytes()).pending.extend_from_slice(text.as_bytes());
        self
    }

    /// Makes a tuple of the last two values.
    pub fn pair(&mut self) -> &mut Self {
        self.put(TUPLE2, &[])
    }

    /// Keys and values follow in turn, until [`Self::end_dict`].
    pub fn dict(&mut self) -> &mut Self {
        self.put(EMPTY_DICT, &[MARK])
    }

    pub fn end_dict(&mut self) -> &mut Self {
        self.put(SETITEMS, &[])
    }

    pub fn list(&mut self) -> &mut Self {
        self.put(EMPTY_LIST, &[])
    }

    /// Moves the last value into the list before it.
    pub fn append(&mut self) -> &mut Self {
        self.put(APPEND, &[])
    }

    /// The value that `write` writes, which is called only the first time that `key` is seen.
    pub fn shared(&mut self, key: K, write: impl FnOnce(&mut Self)) -> &mut Self {
        match self.memo.get(&key).copied() {
            Some(index @ ..256) => self.put(BINGET, &[index as u8]),
            Some(index) => self.put(LONG_BINGET, &index.to_le_bytes()),
            None => {
                write(self);
                self.memo.insert(key, self.memo.len() as u32);
                self.put(MEMOIZE, &[])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_as_python_writes_them() {
        for (value, expected) in [
            (255, &b"K\xff"[..]),
            (-1, b"J\xff\xff\xff\xff"),
            (1 << 31, b"\x8a\x05\0\0\0\x80\0"),
            ((1 << 47) - 1, b"\x8a\x06\xff\xff\xff\xff\xff\x7f"),
            (i128::from(u64::MAX), b"\x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\0"),
        ] {
            assert_eq!(&Pickle::<()>::new().int(value).pending[2..], expected, "{value}");
        }
    }
}

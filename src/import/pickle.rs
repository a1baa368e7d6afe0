//! Reads a pickle of plain data. It has no opcode that names a class or calls anything.
//!
//! Nearly all of a large snapshot is lists of frames that repeat, so equal lists are kept once. The
//! rest is the entries of its trace, which the caller takes as they come.

use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail, ensure};
use rustc_hash::FxHashMap;

pub const LARGEST_PICKLE: u64 = 8 << 30;
const DEEPEST: u8 = 32;
const LONGEST_TEXT: u64 = 16 << 20;
/// For the values that are held at once, at 8 bytes each.
const MOST_VALUES: usize = 1 << 28;
const BUFFER: usize = 1 << 18;

/// A type in the top bits, and below them a whole number or a place in the [`Pickle`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u64);

impl Value {
    const SHIFT: u32 = 61;
    /// `None`, and what no snapshot needs: floats, bytes, and negative or enormous numbers.
    const OTHER: Self = Self(0);
    const NUMBER: u64 = 1;
    const TEXT: u64 = 2;
    const LIST: u64 = 3;
    const DICT: u64 = 4;

    #[inline]
    fn new(kind: u64, content: u64) -> Self {
        Self(kind << Self::SHIFT | content)
    }

    #[inline]
    fn content(self, kind: u64) -> Option<u64> {
        (self.0 >> Self::SHIFT == kind).then_some(self.0 & ((1 << Self::SHIFT) - 1))
    }

    #[inline]
    fn container(self) -> Option<usize> {
        self.content(Self::LIST).or(self.content(Self::DICT)).map(|place| place as usize)
    }

    fn of_number(number: i128) -> Self {
        if (0..1 << Self::SHIFT).contains(&number) {
            Self::new(Self::NUMBER, number as u64)
        } else {
            Self::OTHER
        }
    }

    /// A boolean is 0 or 1.
    #[inline]
    pub fn number(self) -> Option<u64> {
        self.content(Self::NUMBER)
    }
}

/// The items of a list or a tuple, or a dictionary's keys and values in turn.
#[derive(Clone, Copy, Default)]
struct Container {
    start: u32,
    len: u32,
    /// How many items fit before it must move. It is 0 where the items are shared.
    capacity: u32,
    depth: u8,
    /// Whether the caller has taken its items. `start` is then the number that the caller gave it.
    is_taken: bool,
}

impl Container {
    #[inline]
    fn range(self) -> Range<usize> {
        if self.is_taken { 0..0 } else { self.start as usize..(self.start + self.len) as usize }
    }
}

#[derive(Default)]
pub struct Pickle {
    items: Vec<Value>,
    containers: Vec<Container>,
    texts: Vec<Rc<str>>,
}

pub trait Take: FnMut(&Pickle, &[[Value; 2]]) -> Result<Option<u32>> {}
impl<F: FnMut(&Pickle, &[[Value; 2]]) -> Result<Option<u32>>> Take for F {}

impl Pickle {
    /// Also returns the value at the top. An error completes the sentence "FILE ...".
    ///
    /// `take` is offered each dictionary. If it gives a number, only that is kept.
    pub fn read(input: impl Read, take: impl Take) -> Result<(Self, Value)> {
        let mut machine = Machine {
            input: Input { source: input, buffer: Vec::new(), start: 0, total: 0 },
            take,
            pickle: Self::default(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
            texts: FxHashMap::default(),
            lists: FxHashMap::default(),
        };
        let top = machine.run()?;
        Ok((machine.pickle, top))
    }

    #[inline]
    pub fn text(&self, value: Value) -> Option<&str> {
        Some(&self.texts[value.content(Value::TEXT)? as usize])
    }

    #[inline]
    pub fn list(&self, value: Value) -> Option<&[Value]> {
        Some(&self.items[self.containers[value.content(Value::LIST)? as usize].range()])
    }

    /// Equal lists have equal places.
    pub fn place_of_list(&self, value: Value) -> Option<Range<usize>> {
        Some(self.containers[value.content(Value::LIST)? as usize].range())
    }

    /// The number that `take` gave a dictionary.
    pub fn taken(&self, value: Value) -> Option<u32> {
        let container = self.containers[value.content(Value::DICT)? as usize];
        container.is_taken.then_some(container.start)
    }

    #[inline]
    pub fn dict(&self, value: Value) -> Option<&[[Value; 2]]> {
        Some(self.items[self.containers[value.content(Value::DICT)? as usize].range()].as_chunks().0)
    }
}

struct Input<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    total: u64,
}

impl<R: Read> Input<R> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        if self.buffer.len() - self.start < len {
            self.refill(len)?;
        }
        self.start += len;
        Ok(&self.buffer[self.start - len..self.start])
    }

    #[cold]
    fn refill(&mut self, len: usize) -> Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        match (&mut self.source).take(len.max(BUFFER) as u64).read_to_end(&mut self.buffer) {
            Ok(count) => self.total += count as u64,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => bail!("cannot be read: {error}"),
        }
        ensure!(self.total <= LARGEST_PICKLE, "is past the limit of {} GiB", LARGEST_PICKLE >> 30);
        ensure!(self.buffer.len() >= len, "is cut short. Its program may have been killed while writing it");
        Ok(())
    }

    /// An unsigned little-endian number of `N` bytes.
    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(self.take(N)?);
        Ok(u64::from_le_bytes(bytes))
    }

    /// Bytes that follow their length, which has `N` bytes.
    fn counted<const N: usize>(&mut self) -> Result<&[u8]> {
        let len = self.number::<N>()?;
        ensure!(len <= LONGEST_TEXT, "has a string past the limit of {} MiB", LONGEST_TEXT >> 20);
        self.take(len as usize)
    }
}

struct Machine<R, T> {
    take: T,
    input: Input<R>,
    pickle: Pickle,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Value>,
    texts: FxHashMap<Rc<str>, Value>,
    /// An earlier list for each hash of items.
    lists: FxHashMap<u64, Container>,
}

#[cold]
fn damaged() -> anyhow::Error {
    anyhow!("is damaged, or is not a pickle")
}

impl<R: Read, T: Take> Machine<R, T> {
    fn run(&mut self) -> Result<Value> {
        loop {
            self.push_memoized()?;
            let value = match self.input.number::<1>()? as u8 {
                b'.' => return self.stack.pop().ok_or_else(damaged),
                b'h' => self.recall::<1>()?,
                b'j' => self.recall::<4>()?,
                b'K' => Value::of_number(self.input.number::<1>()?.into()),
                b'M' => Value::of_number(self.input.number::<2>()?.into()),
                b'J' => Value::of_number((self.input.number::<4>()? as i32).into()),
                0x8a => Value::of_number(twos_complement(self.input.counted::<1>()?)),
                0x88 => Value::of_number(1),
                0x89 => Value::of_number(0),
                b'N' => Value::OTHER,
                b'G' => self.input.take(8).map(|_| Value::OTHER)?,
                b'C' => self.input.counted::<1>().map(|_| Value::OTHER)?,
                b'B' => self.input.counted::<4>().map(|_| Value::OTHER)?,
                0x8c => self.text::<1>()?,
                b'X' => self.text::<4>()?,
                0x8d => self.text::<8>()?,
                b'}' => self.container(Value::DICT)?,
                b']' | b')' | 0x8f => self.container(Value::LIST)?,
                b't' => {
                    let start = self.marks.pop().ok_or_else(damaged)?;
                    self.tuple(start)?
                }
                opcode @ 0x85..=0x87 => self.tuple(self.last(usize::from(opcode - 0x84))?)?,
                opcode => {
                    self.act(opcode)?;
                    continue;
                }
            };
            self.stack.push(value);
        }
    }

    /// The opcodes that give no new value.
    #[inline(always)]
    fn act(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => drop(self.input.take(1)?),
            0x95 => drop(self.input.take(8)?),
            b'(' => {
                ensure!(self.marks.len() < DEEPEST.into(), too_deep());
                self.marks.push(self.stack.len());
            }
            0x94 => self.memoize(self.memo.len() as u64)?,
            b'q' => self.input.number::<1>().and_then(|place| self.memoize(place))?,
            b'r' => self.input.number::<4>().and_then(|place| self.memoize(place))?,
            b'a' => self.extend(self.last(1)?)?,
            b's' => self.extend(self.last(2)?)?,
            b'e' | b'u' | 0x90 => {
                let start = self.marks.pop().ok_or_else(damaged)?;
                self.extend(start)?;
            }
            b'c' | b'i' | b'o' | b'b' | b'R' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => bail!(
                "names a Python class or function, which PyTorch's memory snapshots never do. It may be a \
                 checkpoint. Nothing in it was run"
            ),
            _ => return Err(damaged()),
        }
        Ok(())
    }

    /// A short way for a run of references, which is what a list of frames is.
    #[inline(always)]
    fn push_memoized(&mut self) -> Result<()> {
        let mut rest = &self.input.buffer[self.input.start..];
        loop {
            let (place, len) = match *rest {
                [b'j', a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 5),
                [b'h', place, ..] => (place.into(), 2),
                _ => break,
            };
            self.stack.push(*self.memo.get(place).ok_or_else(damaged)?);
            rest = &rest[len..];
        }
        self.input.start = self.input.buffer.len() - rest.len();
        let held =
            self.stack.len() + self.memo.len() + self.pickle.items.len() + 2 * self.pickle.containers.len();
        ensure!(held <= MOST_VALUES, "is past the limit of {} million values", MOST_VALUES / 1_000_000);
        Ok(())
    }

    fn recall<const N: usize>(&mut self) -> Result<Value> {
        self.memo.get(self.input.number::<N>()? as usize).copied().ok_or_else(damaged)
    }

    #[inline]
    fn memoize(&mut self, place: u64) -> Result<()> {
        let value = *self.stack.last().ok_or_else(damaged)?;
        // Every writer numbers its memo in order, from 0 or from 1.
        ensure!(place as usize <= self.memo.len() + 1, damaged());
        self.memo.resize(self.memo.len().max(place as usize + 1), Value::OTHER);
        self.memo[place as usize] = value;
        Ok(())
    }

    fn text<const N: usize>(&mut self) -> Result<Value> {
        let text = String::from_utf8_lossy(self.input.counted::<N>()?);
        if let Some(&known) = self.texts.get(&*text) {
            return Ok(known);
        }
        let text = Rc::<str>::from(text);
        let value = Value::new(Value::TEXT, self.pickle.texts.len() as u64);
        self.pickle.texts.push(text.clone());
        self.texts.insert(text, value);
        Ok(value)
    }

    #[inline]
    fn container(&mut self, kind: u64) -> Result<Value> {
        self.pickle.containers.push(Container { depth: 1, ..Container::default() });
        Ok(Value::new(kind, self.pickle.containers.len() as u64 - 1))
    }

    /// Where the last `count` values of the stack begin.
    fn last(&self, count: usize) -> Result<usize> {
        self.stack.len().checked_sub(count).ok_or_else(damaged)
    }

    fn tuple(&mut self, start: usize) -> Result<Value> {
        let tuple = self.container(Value::LIST)?;
        self.move_into(tuple, start).map(|()| tuple)
    }

    /// Moves the values from `start` on into the container just below them.
    fn extend(&mut self, start: usize) -> Result<()> {
        let target = start.checked_sub(1).and_then(|below| self.stack.get(below)).ok_or_else(damaged)?;
        self.move_into(*target, start)
    }

    fn move_into(&mut self, target: Value, start: usize) -> Result<()> {
        let place = target.container().ok_or_else(damaged)?;
        let added = self.stack.get(start..).ok_or_else(damaged)?;
        let mut container = self.pickle.containers[place];
        ensure!(!container.is_taken, damaged());
        let is_new_dict = container.len == 0 && target.content(Value::DICT).is_some();
        let taken = if is_new_dict { (self.take)(&self.pickle, added.as_chunks().0)? } else { None };
        let Pickle { items, containers, .. } = &mut self.pickle;
        let is_new_list = container.len == 0 && target.content(Value::LIST).is_some();
        let hash = if is_new_list { hash_of(added) } else { 0 };
        match (taken, self.lists.get(&hash)) {
            (Some(start), _) => container = Container { start, is_taken: true, ..container },
            (_, Some(&earlier)) if is_new_list && items[earlier.range()] == *added => container = earlier,
            _ => {
                let inner =
                    added.iter().filter_map(|item| item.container()).map(|it| containers[it].depth).max();
                container.depth = container.depth.max(inner.unwrap_or(0) + 1);
                ensure!(container.depth <= DEEPEST, too_deep());
                append(items, &mut container, added);
                if is_new_list {
                    container.capacity = 0;
                    self.lists.insert(hash, container);
                }
            }
        }
        containers[place] = container;
        self.stack.truncate(start);
        Ok(())
    }
}

/// A container that has outgrown its place moves to the end of `items`, with as much again to spare.
fn append(items: &mut Vec<Value>, container: &mut Container, added: &[Value]) {
    let len = container.len as usize + added.len();
    if len > container.capacity as usize {
        let start = items.len();
        items.extend_from_within(container.range());
        items.resize(start + len + container.len as usize, Value::OTHER);
        container.capacity = (items.len() - start) as u32;
        container.start = start as u32;
    }
    items[container.range().end..][..added.len()].copy_from_slice(added);
    container.len = len as u32;
}

fn hash_of(values: &[Value]) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, values)
}

/// -1 for what is negative or too long to matter.
fn twos_complement(bytes: &[u8]) -> i128 {
    if bytes.len() > 9 || bytes.last().is_some_and(|&top| top >= 0x80) {
        return -1;
    }
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | i128::from(byte))
}

fn too_deep() -> String {
    format!("is nested past the limit of {DEEPEST} levels")
}

//! Gives equal values one number. Numbers never change, so a value can be added while others are lent.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

/// Numbers begin at 1, which leaves 0 for "none".
pub struct Interner<T> {
    values: boxcar::Vec<T>,
    numbers: Mutex<FxHashMap<T, u32>>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: boxcar::Vec::new(), numbers: Mutex::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&self, value: T) -> u32 {
        let mut numbers = self.numbers.lock().unwrap_or_else(PoisonError::into_inner);
        *numbers.entry(value).or_insert_with_key(|value| self.values.push(value.clone()) as u32 + 1)
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&T> {
        self.values.get(number.checked_sub(1)? as usize)
    }

    pub fn count(&self) -> usize {
        self.values.count()
    }

    /// In order of number.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.values.iter().map(|(_, value)| value)
    }
}

//! Keeps what is costly to build, for as long as there is room.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Memo<K, V> {
    /// Each value, with the number of blocks and objects in it.
    kept: Mutex<BTreeMap<K, (Arc<V>, usize)>>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { kept: Mutex::default() }
    }
}

impl<K: Ord, V> Memo<K, V> {
    /// `build` gives the value and its size. One that does not fit in `room` is built each time.
    pub fn get(&self, key: K, room: usize, build: impl FnOnce() -> Option<(V, usize)>) -> Option<Arc<V>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((value, _)) = kept.get(&key) {
            return Some(value.clone());
        }
        let (value, size) = build()?;
        let value = Arc::new(value);
        if size + kept.values().map(|(_, size)| size).sum::<usize>() <= room {
            kept.insert(key, (value.clone(), size));
        }
        Some(value)
    }
}

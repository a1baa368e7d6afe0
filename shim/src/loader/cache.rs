//! Addresses that have been looked up, for all threads.
//!
//! A look-up takes the loader's lock, which is slow, and can deadlock with a thread that is listing
//! libraries. So what was found must stay found, even when keys meet in the table.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::generation::generation;
use crate::hash::mix;

const SETS: usize = 1024;
const WAYS: usize = 4;

/// An address, and that address XOR its key. Two halves from different writers match no key, so
/// no lock is needed.
struct Slot([AtomicU64; 2]);

static TABLE: [[Slot; WAYS]; SETS] =
    [const { [const { Slot([const { AtomicU64::new(0) }; 2]) }; WAYS] }; SETS];
static EVICTIONS: AtomicUsize = AtomicUsize::new(0);

/// What `find` gives for this `request`, until a library is unloaded. A miss is not remembered,
/// since the library may be loaded later.
#[inline]
pub fn cached(request: [u64; 2], find: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let key = request.into_iter().chain([generation()]).fold(0, mix);
    let set = &TABLE[key as usize % SETS];
    let known = set.iter().find_map(|Slot([address, check])| {
        Some(address.load(Relaxed)).filter(|&address| address != 0 && address ^ check.load(Relaxed) == key)
    });
    known.map(|address| address as usize).or_else(|| {
        let found = find()?;
        let empty = set.iter().find(|slot| slot.0[0].load(Relaxed) == 0);
        let Slot([address, check]) = empty.unwrap_or_else(|| &set[EVICTIONS.fetch_add(1, Relaxed) % WAYS]);
        address.store(found as u64, Relaxed);
        check.store(found as u64 ^ key, Relaxed);
        Some(found)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hundreds_of_questions_are_each_looked_up_once() {
        for asker in 1..300 {
            assert_eq!(cached([asker, 7], || Some(asker as usize)), Some(asker as usize));
        }
        for asker in 1..300 {
            assert_eq!(cached([asker, 7], || None), Some(asker as usize));
        }
    }
}

//! Addresses that have been looked up, for all threads.
//!
//! A look-up takes the loader's lock, which is slow, and can deadlock with a thread that is listing
//! libraries. So what was found must stay found, even when keys collide in the table.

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
    for Slot([address, check]) in set {
        let address = address.load(Relaxed);
        if address != 0 && address ^ check.load(Relaxed) == key {
            return Some(address as usize);
        }
    }
    let found = find()?;
    let empty = set.iter().find(|Slot([address, _])| address.load(Relaxed) == 0);
    let Slot([address, check]) = empty.unwrap_or_else(|| &set[EVICTIONS.fetch_add(1, Relaxed) % WAYS]);
    address.store(found as u64, Relaxed);
    check.store(found as u64 ^ key, Relaxed);
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hundreds_of_requests_are_each_looked_up_once() {
        for caller in 1..300 {
            assert_eq!(cached([caller, 7], || Some(caller as usize)), Some(caller as usize));
        }
        for caller in 1..300 {
            assert_eq!(cached([caller, 7], || None), Some(caller as usize));
        }
    }
}

//! Which GPU of one run is compared with which of the other.

use std::collections::{BTreeMap, VecDeque};

use super::value::Gpu;

/// Returns the pairs, and leaves in `sides` those that have no partner.
pub fn pair_gpus<'a>(sides: &mut [Vec<Gpu<'a>>; 2]) -> Vec<[Gpu<'a>; 2]> {
    // Workers that nothing tells apart start in any order, so the largest is paired with the largest.
    sides.iter_mut().for_each(|gpus| gpus.sort_by_key(|it| std::cmp::Reverse(it.in_use_bytes)));
    let place = |gpu: &Gpu<'_>| (gpu.rank, gpu.process.is_worker);
    let mut pairs =
        pair_by(sides, |it| (it.host, it.pid, it.process.started_unix_seconds.to_bits(), it.device));
    pairs.extend(pair_by(sides, |it| (place(it), it.process.attempt, it.device, &it.process.command)));
    pairs.extend(pair_by(sides, |it| (place(it), it.process.attempt, it.device)));
    pairs.extend(pair_by(sides, |it| place(it)));
    if pairs.is_empty() {
        pairs.push(sides.each_mut().map(|gpus| gpus.remove(0)));
    }
    pairs
}

fn pair_by<'a, K: Ord>(sides: &mut [Vec<Gpu<'a>>; 2], key: impl Fn(&Gpu<'a>) -> K) -> Vec<[Gpu<'a>; 2]> {
    let [before, after] = sides;
    let mut waiting = BTreeMap::<K, VecDeque<usize>>::new();
    for (index, it) in after.iter().enumerate() {
        waiting.entry(key(it)).or_default().push_back(index);
    }
    let mut partners: Vec<_> = after.drain(..).map(Some).collect();
    let mut pairs = Vec::new();
    for it in std::mem::take(before) {
        match waiting.get_mut(&key(&it)).and_then(|indices| partners[indices.pop_front()?].take()) {
            Some(partner) => pairs.push([it, partner]),
            None => before.push(it),
        }
    }
    after.extend(partners.into_iter().flatten());
    pairs
}

//! Spreads work, such as the processes of a job, over this machine's cores.

use std::num::NonZero;
use std::thread;

/// Each thread holds a process's history, and login nodes have many cores and little memory to spare.
const MOST_THREADS: usize = 8;

/// The results of `work`, in the order of `items`. This thread works with `own_state`, and each other
/// thread with a `new_state`.
pub fn map<T: Send, S, R: Send>(
    items: impl IntoIterator<Item = T>,
    own_state: &mut S,
    new_state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> R + Sync,
) -> Vec<R> {
    let (queue, waiting) = crossbeam_channel::unbounded();
    let count = items.into_iter().enumerate().map_while(|item| queue.send(item).ok()).count();
    let (finished, collector) = crossbeam_channel::unbounded();
    let drain = |state: &mut S| {
        for (place, item) in waiting.try_iter() {
            let _ = finished.send((place, work(state, item)));
        }
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS).min(count);
        for _ in 1..threads {
            // At a limit on threads, this one does their share.
            let _ = thread::Builder::new().spawn_scoped(scope, || drain(&mut new_state()));
        }
        drain(own_state);
    });
    let mut results: Vec<(usize, R)> = collector.try_iter().collect();
    results.sort_by_key(|&(place, _)| place);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_the_items() {
        let squares = super::map(0..1000u64, &mut (), || (), |(), number| number * number);
        assert!(squares.into_iter().eq((0..1000).map(|number| number * number)));
    }
}

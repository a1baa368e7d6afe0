//! Spreads work, such as the processes of a job, over this machine's cores.

use std::num::NonZero;
use std::thread;

/// Each thread holds a process's history, and login nodes have many cores and little memory to spare.
const MOST_THREADS: usize = 8;

/// The results of `work`, in the order of `items`.
pub fn map<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (queue, waiting) = crossbeam_channel::unbounded();
    let count = items.into_iter().enumerate().map_while(|item| queue.send(item).ok()).count();
    let (finished, collector) = crossbeam_channel::unbounded();
    let drain = || {
        for (place, item) in waiting.try_iter() {
            let _ = finished.send((place, work(item)));
        }
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS).min(count);
        for _ in 1..threads {
            // At a limit on threads, this one does their share.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
    let mut results: Vec<(usize, R)> = collector.try_iter().collect();
    results.sort_by_key(|&(place, _)| place);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_the_items() {
        let squares = super::map(0..1000u64, |number| number * number);
        assert!(squares.into_iter().eq((0..1000).map(|number| number * number)));
    }
}

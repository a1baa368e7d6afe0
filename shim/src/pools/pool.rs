//! What the shim needs to know of any pool, and how it records what one does.
//!
//! An allocator may call us under its own lock, so nothing here takes the GIL.

use std::cell::Cell;

use vramwhy_format::{Failure, Kind, Layer, Modes, PoolOwner, Segment};

use crate::cuda::{abi, query};
use crate::guard::without_cancellation;
use crate::ledger::{Block, Usage};
use crate::recorder::{self, Recorder, protect, protect_without_system_calls};
use crate::writer::Landmark;
use crate::{backtrace, census, measure};

pub trait Pool {
    /// No two pools may share one.
    const ID: u32;
    const OWNER: PoolOwner;
    /// The framework's name, as messages give it.
    const NAME: &str;

    /// Whether a block of this size comes from the segments that are kept for small blocks.
    fn is_small(size: u64) -> bool;

    /// The calling thread's modes. Every allocation asks, and the recorder's lock is not held.
    fn modes() -> Option<Modes>;

    /// The handle of the valid stream that the calling thread allocates on.
    ///
    /// # Safety
    /// The pool must be serving a request of this thread's on `device`.
    unsafe fn current_stream(device: u32) -> Option<u64>;

    /// The address of the `MemPool` that the calling thread's requests go to, or 0.
    fn current_mem_pool() -> u64;

    /// Hooks the calls that no export can catch, so that [`census::on_raise`] is called when the framework
    /// raises its out-of-memory error. It is called for each segment and each failure.
    fn watch();
}

fn record_of<P: Pool>() -> vramwhy_format::Pool {
    vramwhy_format::Pool { id: P::ID, owner: P::OWNER }
}

thread_local! {
    /// Whether this thread has had memory from the driver since its last block.
    static MAY_HAVE_NEW_SEGMENT: Cell<bool> = const { Cell::new(false) };
}

/// To be called when the driver has given this thread memory.
pub fn expect_segment() {
    MAY_HAVE_NEW_SEGMENT.set(true);
}

/// `requested` is the size that was asked for, which is at most the block's.
///
/// # Safety
/// The pool must be handing `block` to this thread.
#[inline]
pub unsafe fn record_allocation<P: Pool>(block: Block, requested: Option<u64>) {
    protect_without_system_calls(|| {
        if MAY_HAVE_NEW_SEGMENT.take() || !recorder::is_recording() {
            // SAFETY: the caller's promise.
            without_cancellation(|| unsafe { claim_segment::<P>(block) });
        }
        let modes = P::modes();
        recorder::if_recording(|recorder| {
            complete_frees::<P>(recorder, block.device);
            recorder.tensors.allocate(record_of::<P>(), block, requested, modes, &mut recorder.journal);
        });
    });
}

#[inline]
fn complete_frees<P: Pool>(recorder: &mut Recorder, device: u32) {
    // A request to a MemPool does not poll the events, and so says nothing of them.
    if !recorder.tensors.delayed_frees.is_idle() && P::current_mem_pool() == 0 {
        recorder.tensors.delayed_frees.complete(device, &mut recorder.journal);
    }
}

#[inline]
pub fn record_free(block: Block) {
    protect_without_system_calls(|| {
        recorder::if_recording(|recorder| {
            recorder.check_for_python_shutdown();
            recorder.tensors.free(block, &mut recorder.journal);
        });
    });
}

/// A segment is made for the block that follows it, and serves that block's stream and size class
/// for life. So this is all that is needed to tell a pool's memory from other libraries'.
///
/// # Safety
/// As for [`record_allocation`].
#[cold]
unsafe fn claim_segment<P: Pool>(block: Block) {
    // SAFETY: the caller's promise.
    let stream = unsafe { P::current_stream(block.device) };
    // SAFETY: the pool's stream is valid.
    let captured = stream.is_some_and(|stream| unsafe { query::is_in_capture(stream as usize) });
    let small = P::is_small(block.size);
    let segment = Segment { id: 0, stream, small, captured, pool: P::ID, mem_pool: P::current_mem_pool() };
    // If the driver's calls went past our hooks, this is the first chance to find Python.
    let backtrace = if recorder::is_recording() { None } else { Some(backtrace::capture()) };
    P::watch();
    recorder::record(|recorder| {
        if let Some(backtrace) = &backtrace {
            recorder.stacks(backtrace);
        }
        recorder.tensors.declare(record_of::<P>(), &mut recorder.journal);
        let addresses = block.address..block.address.saturating_add(block.size);
        recorder.driver.claim(addresses, segment, &mut recorder.journal);
    });
}

/// # Safety
/// The pool must be refusing a request of this thread's on `device`.
pub unsafe fn record_out_of_memory<P: Pool>(device: u32, size: Option<u64>, usage: Option<Usage>) {
    protect(|| {
        let backtrace = backtrace::capture();
        // SAFETY: the caller's promise.
        let stream = unsafe { P::current_stream(device) };
        let modes = P::modes();
        let free = measure::read_free_memory(device, 0);
        P::watch();
        recorder::record(|recorder| {
            complete_frees::<P>(recorder, device);
            recorder.reread_settings();
            recorder.add_landmark(Landmark::OutOfMemory);
            let (python, native) = recorder.stacks(&backtrace);
            let journal = &mut recorder.journal;
            recorder.tensors.declare(record_of::<P>(), journal);
            if let Some(usage) = usage {
                recorder.tensors.compare(record_of::<P>(), device, usage, journal);
            }
            let failure = Failure {
                layer: Layer::Pool,
                pool: P::ID,
                api: journal.text(P::NAME.as_bytes()),
                code: abi::OUT_OF_MEMORY,
                kind: Kind::Device,
                device: Some(device),
                size,
                free,
                python: journal.stack(python),
                native: journal.stack(native),
                stream,
                mem_pool: P::current_mem_pool(),
            };
            let (_, scope) = journal.stacks.python_and_scope(modes);
            journal.set_scope(scope);
            journal.set_thread();
            journal.event(failure);
            census::on_out_of_memory(recorder, python, P::NAME);
        });
    });
}

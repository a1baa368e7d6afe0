//! Everything that the driver knows about this process, behind one lock.

pub mod allocations;
pub mod arrays;
pub mod capture;
pub mod contexts;
pub mod graphs;
pub mod pools;
mod progress;
mod ranges;
mod space;
pub mod summary;
pub mod vmm;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use simgpu_common::abi::{Address, Device, Handle};
use simgpu_common::settings::SETTINGS;
use simgpu_common::status::*;
use simgpu_common::usage::Account;
use simgpu_common::{MIB, cards};

pub const PAGE: usize = 2 * MIB;

/// Fails as an impossibly large request does, where rounding would overflow.
pub fn round_up(bytes: usize, unit: usize) -> Result<usize> {
    bytes.checked_next_multiple_of(unit).ok_or(OUT_OF_MEMORY)
}

/// Where memory lives, and so which limit it counts against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Device(Device),
    Pinned,
    /// Counts against nothing: managed memory, and memory that someone else owns.
    Elsewhere,
}

#[derive(Default)]
pub struct Books {
    /// The card behind each ordinal.
    cards: Vec<usize>,
    /// Opened on first use, so that a child of fork takes a row only if it needs one.
    account: Option<Account>,
    pinned_bytes: usize,
    handles_made: usize,
    pub space: space::AddressSpace,
    pub contexts: BTreeMap<Handle, contexts::Context>,
    pub streams: BTreeMap<Handle, capture::Stream>,
    /// Each event, and the capture in which it was last recorded.
    pub events: BTreeMap<Handle, Option<Handle>>,
    pub progress: progress::Progress,
    /// By the graph that each is building.
    pub captures: BTreeMap<Handle, capture::Capture>,
    pub allocations: BTreeMap<Address, allocations::Allocation>,
    pub arrays: BTreeMap<Handle, arrays::Array>,
    pub external_memories: BTreeSet<Handle>,
    /// By module or library, and name.
    pub functions: BTreeMap<(Handle, String), Handle>,
    pub pools: pools::Pools,
    pub vmm: vmm::VirtualMemory,
    pub graphs: graphs::Graphs,
}

/// `None` until cuInit succeeds.
static BOOKS: Mutex<Option<Books>> = Mutex::new(None);

type Guard = MutexGuard<'static, Option<Books>>;

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

fn lock() -> Guard {
    BOOKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn with_books<T>(action: impl FnOnce(&mut Books) -> Result<T>) -> Result<T> {
    action(lock().as_mut().ok_or(NOT_INITIALIZED)?)
}

pub fn initialize() -> Result {
    static FORK_HANDLERS: Once = Once::new();
    FORK_HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions of this library.
        unsafe {
            libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child))
        };
    });
    let mut books = lock();
    if books.is_none() {
        let cards = cards::visible();
        if cards.is_empty() {
            return Err(NO_DEVICE);
        }
        *books = Some(Books { cards, ..Books::default() });
    }
    Ok(())
}

extern "C" fn before_fork() {
    HELD_ACROSS_FORK.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn after_fork_in_parent() {
    drop(HELD_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

/// The child keeps its contexts and streams, at no cost, and owns none of its parent's memory.
extern "C" fn after_fork_in_child() {
    let Some(mut books) = HELD_ACROSS_FORK.take().map(ManuallyDrop::into_inner) else { return };
    *books = books.take().map(|parent| Books {
        cards: parent.cards,
        handles_made: parent.handles_made,
        space: parent.space,
        contexts: parent
            .contexts
            .into_iter()
            .map(|(handle, context)| (handle, context.inherited()))
            .collect(),
        streams: parent.streams,
        ..Books::default()
    });
}

impl Books {
    pub fn device_count(&self) -> usize {
        self.cards.len()
    }

    pub fn card(&self, device: Device) -> Result<usize> {
        self.cards.get(device as usize).copied().ok_or(INVALID_DEVICE)
    }

    /// A value that looks like a pointer and is never given out again.
    pub fn new_handle(&mut self) -> Handle {
        self.handles_made += 1;
        0x5100_0000_0000 + 16 * self.handles_made
    }

    pub fn account(&mut self) -> &Account {
        self.account.get_or_insert_with(|| {
            Account::open().unwrap_or_else(|error| panic!("cannot use the file in SIMGPU_STATE: {error}"))
        })
    }

    fn charge(&mut self, place: Place, bytes: usize) -> Result {
        let granted = match place {
            _ if bytes == 0 => true,
            Place::Device(device) => {
                let card = self.card(device)?;
                self.account().charge(card, bytes)
            }
            Place::Pinned if bytes > SETTINGS.pinned_limit - self.pinned_bytes => false,
            Place::Pinned => {
                self.pinned_bytes += bytes;
                true
            }
            Place::Elsewhere => true,
        };
        if granted { Ok(()) } else { Err(OUT_OF_MEMORY) }
    }

    fn refund(&mut self, place: Place, bytes: usize) {
        match place {
            Place::Device(device) if bytes > 0 => {
                let card = self.cards[device as usize];
                self.account().refund(card, bytes);
            }
            Place::Pinned => self.pinned_bytes -= bytes,
            _ => {}
        }
    }
}

//! One intercepted call: its arguments, and the ledger entries that it makes.

use vramwhy_format::{Allocation, Kind};

use crate::interpose::{Frame, Hook};
use crate::ledger::{Namespace, NewEntry, Undo};
use crate::recorder::{self, Recorder};

const PER_THREAD_STREAM: usize = 2;

pub struct Call<'a> {
    pub hook: &'static Hook,
    pub frame: &'a Frame,
    /// The function that the program called, which may be the runtime's.
    pub name: &'static [u8],
}

impl Call<'_> {
    pub fn argument(&self, index: usize) -> usize {
        self.frame.register(index)
    }

    /// A size, a device pointer or a handle.
    pub fn number(&self, index: usize) -> u64 {
        self.argument(index) as u64
    }

    pub fn stream(&self, index: usize) -> usize {
        match self.argument(index) {
            0 if self.hook.is_per_thread() => PER_THREAD_STREAM,
            stream => stream,
        }
    }

    /// A field of the struct that the argument `index` points to, or the default if that is null.
    ///
    /// The driver must have accepted the pointer. So this is for `on_success`, and for a `request`
    /// that has been told so.
    pub fn field<T: Copy + Default>(&self, index: usize, offset: usize) -> T {
        match self.argument(index) {
            0 => T::default(),
            // SAFETY: the driver has just read or written this field, and `T` is made of integers.
            pointer => unsafe { crate::raw::read(pointer, offset) },
        }
    }

    /// A size or a device pointer that the call wrote through the argument `index`.
    pub fn output(&self, index: usize) -> u64 {
        self.field(index, 0)
    }

    /// Runs `work` on the recording, with a blank entry that has this call's name and stacks.
    pub fn record<R>(&self, work: impl FnOnce(&mut Recorder, NewEntry) -> R) -> Option<R> {
        let backtrace = super::backtrace();
        recorder::record(|recorder| {
            let (python, native) = recorder.stacks(&backtrace);
            let allocation = Allocation { python, native, ..Allocation::default() };
            work(recorder, NewEntry { allocation, api: self.name, ..NewEntry::default() })
        })
    }
}

impl NewEntry {
    pub fn of(mut self, kind: Kind, device: Option<u32>, size: u64) -> Self {
        (self.allocation.kind, self.allocation.device, self.allocation.size) = (kind, device, size);
        self
    }

    pub fn at(mut self, namespace: Namespace, address: u64) -> Self {
        (self.namespace, self.allocation.address) = (Some(namespace), address);
        self
    }
}

impl Recorder {
    pub fn add(&mut self, entry: NewEntry) -> u64 {
        self.driver.add(entry, &mut self.journal)
    }

    pub fn release(&mut self, id: u64, undo: &mut Undo) {
        self.check_for_python_shutdown();
        self.driver.release(id, undo, &mut self.journal);
    }
}

/// Drops one reference to whatever has `address` in `namespace`.
pub fn release_at(namespace: Namespace, address: u64, undo: &mut Undo) {
    recorder::if_recording(|recorder| {
        if let Some(id) = recorder.driver.find(namespace, address) {
            recorder.release(id, undo);
        }
    });
}

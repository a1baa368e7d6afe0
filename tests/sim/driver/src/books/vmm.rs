//! Virtual memory management: physical memory lives while any handle, mapping or binding refers to it.

use std::collections::BTreeMap;

use simgpu_common::abi::{Address, Handle, ensure};
use simgpu_common::status::*;

use super::allocations::Exported;
use super::{Books, PAGE, Place};

/// Names physical memory for good, which a handle's value does not.
pub type MemoryId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Created(Place),
    /// Owned by another process.
    Imported,
    /// Has no storage but what is bound to it.
    Multicast,
}

pub struct Memory {
    pub bytes: usize,
    pub origin: Origin,
    references: usize,
    /// For a multicast object, what is bound to it, and at which offset.
    bound: Vec<(usize, MemoryId)>,
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub bytes: usize,
    pub memory: MemoryId,
    handle: Handle,
}

struct HandleEntry {
    memory: MemoryId,
    references: usize,
}

struct Reservation {
    bytes: usize,
    /// What was taken from the address space, including the slack for alignment.
    taken: (Address, usize),
}

#[derive(Default)]
pub struct VirtualMemory {
    pub memories: BTreeMap<MemoryId, Memory>,
    handles: BTreeMap<Handle, HandleEntry>,
    /// Given out again, latest first, even while their old memory is still mapped.
    released_handles: Vec<Handle>,
    mappings: BTreeMap<Address, Mapping>,
    reservations: BTreeMap<Address, Reservation>,
}

impl VirtualMemory {
    pub fn memory_of(&self, handle: Handle) -> Result<MemoryId> {
        Ok(self.handles.get(&handle).ok_or(INVALID_VALUE)?.memory)
    }

    pub fn mapping_at(&self, address: Address) -> Option<(Address, Mapping)> {
        let (&start, &mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.bytes).then_some((start, mapping))
    }

    pub fn hold(&mut self, id: MemoryId) {
        self.memories.entry(id).and_modify(|memory| memory.references += 1);
    }

    fn is_mapped(&self, start: Address, bytes: usize) -> bool {
        let last_before_end = self.mappings.range(..start.saturating_add(bytes)).next_back();
        last_before_end.is_some_and(|(other, mapping)| other + mapping.bytes > start)
    }
}

fn ensure_whole_pages(bytes: usize) -> Result {
    ensure(bytes > 0 && bytes.is_multiple_of(PAGE))
}

impl Books {
    pub fn reserve_addresses(&mut self, bytes: usize, alignment: usize) -> Result<Address> {
        ensure_whole_pages(bytes)?;
        ensure(alignment == 0 || alignment.is_power_of_two())?;
        let span = bytes.saturating_add(alignment.saturating_sub(PAGE));
        let start = self.space.reserve(span)?;
        let address = start.next_multiple_of(alignment.max(PAGE));
        self.vmm.reservations.insert(address, Reservation { bytes, taken: (start, span) });
        Ok(address)
    }

    pub fn free_addresses(&mut self, address: Address, bytes: usize) -> Result {
        let reservation = self.vmm.reservations.get(&address).ok_or(INVALID_VALUE)?;
        ensure(reservation.bytes == bytes && !self.vmm.is_mapped(address, bytes))?;
        self.space.give(reservation.taken.0, reservation.taken.1);
        self.vmm.reservations.remove(&address);
        Ok(())
    }

    pub fn create_memory(&mut self, bytes: usize, origin: Origin) -> Result<Handle> {
        ensure_whole_pages(bytes)?;
        if let Origin::Created(place) = origin {
            self.charge(place, bytes)?;
        }
        let id = self.new_handle();
        self.vmm.memories.insert(id, Memory { bytes, origin, references: 0, bound: Vec::new() });
        Ok(self.open_handle(id))
    }

    fn open_handle(&mut self, memory: MemoryId) -> Handle {
        let handle = self.vmm.released_handles.pop().unwrap_or_else(|| self.new_handle());
        self.vmm.handles.insert(handle, HandleEntry { memory, references: 1 });
        self.vmm.hold(memory);
        handle
    }

    pub fn release_handle(&mut self, handle: Handle) -> Result {
        let entry = self.vmm.handles.get_mut(&handle).ok_or(INVALID_VALUE)?;
        entry.references -= 1;
        if entry.references == 0 {
            let memory = entry.memory;
            self.vmm.handles.remove(&handle);
            self.vmm.released_handles.push(handle);
            self.let_go(memory);
        }
        Ok(())
    }

    /// The value that the memory was mapped with, unless that value now means other memory.
    pub fn retain_handle(&mut self, address: Address) -> Result<Handle> {
        let (start, mapping) = self.vmm.mapping_at(address).ok_or(INVALID_VALUE)?;
        match self.vmm.handles.get_mut(&mapping.handle) {
            Some(entry) if entry.memory == mapping.memory => {
                entry.references += 1;
                return Ok(mapping.handle);
            }
            Some(_) => {}
            None => {
                self.vmm.released_handles.retain(|&released| released != mapping.handle);
                self.vmm.released_handles.push(mapping.handle);
            }
        }
        let handle = self.open_handle(mapping.memory);
        self.vmm.mappings.insert(start, Mapping { handle, ..mapping });
        Ok(handle)
    }

    pub(super) fn let_go(&mut self, id: MemoryId) {
        let Some(memory) = self.vmm.memories.get_mut(&id) else { return };
        memory.references -= 1;
        if memory.references == 0
            && let Some(memory) = self.vmm.memories.remove(&id)
        {
            if let Origin::Created(place) = memory.origin {
                self.refund(place, memory.bytes);
            }
            memory.bound.into_iter().for_each(|(_, bound)| self.let_go(bound));
        }
    }

    pub fn map(&mut self, address: Address, bytes: usize, handle: Handle) -> Result {
        ensure_whole_pages(bytes)?;
        let memory = self.vmm.memory_of(handle)?;
        let (start, reservation) =
            self.vmm.reservations.range(..=address).next_back().ok_or(INVALID_VALUE)?;
        ensure(address.is_multiple_of(PAGE) && bytes <= self.vmm.memories[&memory].bytes)?;
        ensure(address - start + bytes <= reservation.bytes && !self.vmm.is_mapped(address, bytes))?;
        self.vmm.mappings.insert(address, Mapping { bytes, memory, handle });
        self.vmm.hold(memory);
        Ok(())
    }

    /// The range may span many mappings, but may not cut through one.
    pub fn unmap(&mut self, address: Address, bytes: usize) -> Result {
        let end = address.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let cuts = |edge| self.vmm.mapping_at(edge).is_some_and(|(start, _)| start != edge);
        ensure(bytes > 0 && self.vmm.is_mapped(address, bytes) && !cuts(address) && !cuts(end))?;
        while let Some((&start, &mapping)) = self.vmm.mappings.range(address..end).next() {
            self.vmm.mappings.remove(&start);
            self.let_go(mapping.memory);
        }
        Ok(())
    }

    pub fn export_memory(&self, handle: Handle) -> Result<Exported> {
        let id = self.vmm.memory_of(handle)?;
        Ok(Exported::new(id, self.vmm.memories[&id].bytes))
    }

    pub fn import_memory(&mut self, source: Exported) -> Result<Handle> {
        if source == Exported::new(source.name, source.bytes) && self.vmm.memories.contains_key(&source.name)
        {
            return Ok(self.open_handle(source.name));
        }
        self.create_memory(source.bytes, Origin::Imported)
    }

    pub fn multicast(&mut self, handle: Handle) -> Result<&mut Memory> {
        let id = self.vmm.memory_of(handle)?;
        let may_be_multicast = |memory: &&mut Memory| !matches!(memory.origin, Origin::Created(_));
        self.vmm.memories.get_mut(&id).filter(may_be_multicast).ok_or(INVALID_VALUE)
    }

    pub fn bind_multicast(&mut self, handle: Handle, offset: usize, memory: MemoryId) -> Result {
        self.multicast(handle)?.bound.push((offset, memory));
        self.vmm.hold(memory);
        Ok(())
    }

    pub fn unbind_multicast(&mut self, handle: Handle, offset: usize, bytes: usize) -> Result {
        let range = offset..offset.saturating_add(bytes);
        let unbound: Vec<_> =
            self.multicast(handle)?.bound.extract_if(.., |(at, _)| range.contains(at)).collect();
        unbound.into_iter().for_each(|(_, memory)| self.let_go(memory));
        Ok(())
    }
}

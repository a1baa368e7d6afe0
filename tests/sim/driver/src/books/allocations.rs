//! Memory that is known by its address.

use simgpu_common::abi::{Address, Device, Handle, IpcHandle, ensure};
use simgpu_common::status::*;

use super::contexts::Owner;
use super::{Books, PAGE, Place, round_up};

const ALIGNMENT: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Whole pages of its own.
    Large,
    /// Part of a page that it shares.
    Small,
    Managed,
    Pinned,
    Registered,
    Pool(Handle),
    Graph,
    Ipc {
        source: Exported,
        opens: usize,
    },
    /// From an imported pool, or external memory.
    Imported,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub bytes: usize,
    pub kind: Kind,
    pub device: Device,
    /// The context whose end frees it.
    pub context: Option<Handle>,
}

/// What one process tells another about memory that it shares. The contents are not shared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Exported {
    pub pid: usize,
    /// An address, or the identity of virtual memory.
    pub name: usize,
    pub bytes: usize,
}

impl Exported {
    pub fn new(name: usize, bytes: usize) -> Exported {
        Exported { pid: std::process::id() as usize, name, bytes }
    }

    pub fn encode(self) -> IpcHandle {
        let mut handle = IpcHandle([0; 64]);
        let words = [self.pid, self.name, self.bytes].map(usize::to_ne_bytes);
        handle.0[..24].copy_from_slice(words.as_flattened());
        handle
    }

    pub fn decode(handle: &IpcHandle) -> Result<Exported> {
        let (words, _) = handle.0.as_chunks();
        let [pid, name, bytes] = [words[0], words[1], words[2]].map(usize::from_ne_bytes);
        ensure(pid != 0 && bytes != 0)?;
        Ok(Exported { pid, name, bytes })
    }
}

impl Books {
    fn record(&mut self, address: Address, bytes: usize, kind: Kind, owner: Owner) -> Address {
        let allocation = Allocation { bytes, kind, device: owner.device, context: Some(owner.context) };
        self.allocations.insert(address, allocation);
        address
    }

    /// Takes addresses and charges for them, or does neither.
    fn take_charged(&mut self, span: usize, place: Place, charge: usize) -> Result<Address> {
        self.charge(place, charge)?;
        self.space.take(span).inspect_err(|_| self.refund(place, charge))
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Address> {
        let owner = self.current()?;
        self.forbid_during_capture()?;
        ensure(bytes > 0)?;
        if bytes <= PAGE / 2 {
            let address = self.take_small(owner, bytes.next_multiple_of(ALIGNMENT))?;
            return Ok(self.record(address, bytes, Kind::Small, owner));
        }
        let address = self.take_charged(bytes, Place::Device(owner.device), round_up(bytes, PAGE)?)?;
        Ok(self.record(address, bytes, Kind::Large, owner))
    }

    fn take_small(&mut self, owner: Owner, bytes: usize) -> Result<Address> {
        if let Some(address) = self.context(owner.context)?.small_ranges.take(bytes) {
            return Ok(address);
        }
        // The unused second page keeps free ranges from merging across pages.
        let page = self.take_charged(2 * PAGE, Place::Device(owner.device), PAGE)?;
        self.context(owner.context)?.small_ranges.give(page + bytes, PAGE - bytes);
        Ok(page)
    }

    fn give_small(&mut self, address: Address, allocation: Allocation) {
        let Some(context) = allocation.context.and_then(|handle| self.contexts.get_mut(&handle)) else {
            return;
        };
        if let (page, PAGE) = context.small_ranges.give(address, allocation.bytes.next_multiple_of(ALIGNMENT))
        {
            context.small_ranges.remove(page);
            self.space.give(page, 2 * PAGE);
            self.refund(Place::Device(allocation.device), PAGE);
        }
    }

    /// Pinned, managed or borrowed memory: anything of the current context that is not on the card.
    pub fn allocate_off_card(&mut self, bytes: usize, kind: Kind) -> Result<Address> {
        let owner = self.current()?;
        self.forbid_during_capture()?;
        ensure(bytes > 0)?;
        let place = if kind == Kind::Pinned { Place::Pinned } else { Place::Elsewhere };
        let address = self.take_charged(bytes, place, bytes)?;
        Ok(self.record(address, bytes, kind, owner))
    }

    pub fn register(&mut self, address: Address, bytes: usize) -> Result {
        let owner = self.current()?;
        self.forbid_during_capture()?;
        ensure(address != 0 && bytes > 0)?;
        let last_before_end = self.allocations.range(..address.saturating_add(bytes)).next_back();
        if last_before_end.is_some_and(|(start, other)| start + other.bytes > address) {
            return Err(ALREADY_REGISTERED);
        }
        self.charge(Place::Pinned, bytes)?;
        self.record(address, bytes, Kind::Registered, owner);
        Ok(())
    }

    pub fn open_ipc(&mut self, source: Exported) -> Result<Address> {
        let context = Some(self.current()?.context);
        for (&address, allocation) in &mut self.allocations {
            if let Kind::Ipc { source: opened, opens } = &mut allocation.kind
                && *opened == source
                && allocation.context == context
            {
                *opens += 1;
                return Ok(address);
            }
        }
        self.allocate_off_card(source.bytes, Kind::Ipc { source, opens: 1 })
    }

    pub fn close_ipc(&mut self, address: Address) -> Result {
        match self.allocations.get_mut(&address).map(|allocation| &mut allocation.kind) {
            Some(Kind::Ipc { opens: 1, .. }) => self.release(address),
            Some(Kind::Ipc { opens, .. }) => *opens -= 1,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    /// The allocation that contains the address, and its start.
    pub fn containing(&self, address: Address) -> Option<(Address, Allocation)> {
        let (&start, &allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.bytes).then_some((start, allocation))
    }

    /// Frees the allocation at `address` if it is of a kind that the calling entry point accepts.
    pub fn free(&mut self, address: Address, accepts: impl Fn(Kind) -> bool) -> Result {
        ensure(self.allocations.get(&address).is_some_and(|allocation| accepts(allocation.kind)))?;
        self.release(address);
        Ok(())
    }

    pub fn free_device_memory(&mut self, address: Address) -> Result {
        if address == 0 {
            return Ok(());
        }
        self.free(address, |kind| !matches!(kind, Kind::Pinned | Kind::Registered | Kind::Ipc { .. }))
    }

    pub(super) fn free_allocations_of(&mut self, context: Handle) {
        let owned = self.allocations.iter().filter(|(_, allocation)| allocation.context == Some(context));
        for address in owned.map(|(&address, _)| address).collect::<Vec<_>>() {
            self.release(address);
        }
    }

    pub(super) fn release(&mut self, address: Address) {
        let Some(allocation) = self.allocations.remove(&address) else { return };
        let Allocation { bytes, device, .. } = allocation;
        match allocation.kind {
            Kind::Large => {
                self.space.give(address, bytes);
                self.refund(Place::Device(device), bytes.next_multiple_of(PAGE));
            }
            Kind::Small => self.give_small(address, allocation),
            Kind::Managed => self.space.discard(address, bytes),
            Kind::Pinned => {
                self.space.discard(address, bytes);
                self.refund(Place::Pinned, bytes);
            }
            Kind::Registered => self.refund(Place::Pinned, bytes),
            Kind::Pool(pool) => self.return_to_pool(pool, address, bytes),
            // The address stays with its node, for the next launch.
            Kind::Graph => self.graphs.cache(device).used -= bytes,
            Kind::Ipc { .. } | Kind::Imported => self.space.give(address, bytes),
        }
    }
}

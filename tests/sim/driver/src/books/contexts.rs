//! Contexts, each thread's stack of them, and the code loaded into them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use simgpu_common::abi::{Device, Handle};
use simgpu_common::settings::SETTINGS;
use simgpu_common::status::*;

use super::ranges::FreeRanges;
use super::{Books, Place};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Created,
    Primary,
    /// A view of the primary context, which owns whatever is made through it.
    Green,
}

pub struct Context {
    pub device: Device,
    pub kind: Kind,
    pub active: bool,
    pub references: usize,
    pub cost: usize,
    /// The cost of each loaded module, and of each function that has been launched.
    pub code: BTreeMap<Handle, usize>,
    /// Unused parts of the pages that small allocations share.
    pub small_ranges: FreeRanges,
}

impl Context {
    fn new(device: Device, kind: Kind) -> Context {
        let (code, small_ranges) = Default::default();
        Context { device, kind, active: false, references: 0, cost: 0, code, small_ranges }
    }

    pub(super) fn inherited(self) -> Context {
        Context { active: self.active, references: self.references, ..Context::new(self.device, self.kind) }
    }
}

/// Not a `Vec`: with no destructor, it still works in calls made while the thread is ending.
struct Stack {
    handles: [Handle; 32],
    depth: usize,
}

thread_local! {
    static STACK: RefCell<Stack> = const { RefCell::new(Stack { handles: [0; 32], depth: 0 }) };
}

pub fn top() -> Option<Handle> {
    STACK.with_borrow(|stack| stack.handles[..stack.depth].last().copied())
}

pub fn push(handle: Handle) -> Result {
    STACK.with_borrow_mut(|stack| {
        *stack.handles.get_mut(stack.depth).ok_or(NOT_SUPPORTED)? = handle;
        stack.depth += 1;
        Ok(())
    })
}

pub fn pop() -> Option<Handle> {
    top().inspect(|_| STACK.with_borrow_mut(|stack| stack.depth -= 1))
}

/// A context that can own memory.
#[derive(Clone, Copy)]
pub struct Owner {
    pub context: Handle,
    pub device: Device,
}

/// A primary context keeps its handle when it is reset.
pub fn primary_handle(device: Device) -> Handle {
    0x5000_0000_0000 + 16 * device as usize
}

impl Books {
    pub fn current(&self) -> Result<Owner> {
        self.owner(top().ok_or(INVALID_CONTEXT)?)
    }

    pub fn owner(&self, handle: Handle) -> Result<Owner> {
        match self.contexts.get(&handle).ok_or(INVALID_CONTEXT)? {
            Context { active: false, .. } => Err(CONTEXT_DESTROYED),
            Context { kind: Kind::Green, device, .. } => self.owner(primary_handle(*device)),
            Context { device, .. } => Ok(Owner { context: handle, device: *device }),
        }
    }

    pub fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        self.contexts.get_mut(&handle).ok_or(INVALID_CONTEXT)
    }

    fn retain_context(&mut self, handle: Handle, device: Device, kind: Kind) -> Result<Handle> {
        self.card(device)?;
        let active = self.contexts.get(&handle).is_some_and(|context| context.active);
        let cost = if active || kind == Kind::Green { 0 } else { SETTINGS.context_bytes };
        self.charge(Place::Device(device), cost)?;
        let context = self.contexts.entry(handle).or_insert_with(|| Context::new(device, kind));
        context.active = true;
        context.references += 1;
        context.cost += cost;
        Ok(handle)
    }

    pub fn create_context(&mut self, device: Device) -> Result<Handle> {
        let handle = self.new_handle();
        self.retain_context(handle, device, Kind::Created)?;
        push(handle)?;
        Ok(handle)
    }

    pub fn retain_primary(&mut self, device: Device) -> Result<Handle> {
        self.card(device)?;
        self.retain_context(primary_handle(device), device, Kind::Primary)
    }

    pub fn release_primary(&mut self, device: Device) -> Result {
        self.card(device)?;
        let context = self.context(primary_handle(device))?;
        context.references = context.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if context.references == 0 { self.reset_primary(device) } else { Ok(()) }
    }

    pub fn reset_primary(&mut self, device: Device) -> Result {
        self.card(device)?;
        self.deactivate(primary_handle(device));
        Ok(())
    }

    pub fn create_green_context(&mut self, device: Device) -> Result<Handle> {
        self.retain_primary(device)?;
        let handle = self.new_handle();
        self.retain_context(handle, device, Kind::Green)
    }

    pub fn destroy_context(&mut self, handle: Handle, kind: Kind) -> Result {
        let context = self.context(handle)?;
        if context.kind != kind || !context.active {
            return Err(INVALID_CONTEXT);
        }
        let device = context.device;
        self.deactivate(handle);
        if top() == Some(handle) {
            pop();
        }
        if kind == Kind::Green { self.release_primary(device) } else { Ok(()) }
    }

    /// Frees what the context owns. Pool, graph and virtual memory belong to no context, and stay.
    fn deactivate(&mut self, handle: Handle) {
        self.free_allocations_of(handle);
        self.destroy_arrays_of(handle);
        let Ok(context) = self.context(handle) else { return };
        context.active = false;
        let bytes =
            std::mem::take(&mut context.cost) + std::mem::take(&mut context.code).values().sum::<usize>();
        let place = Place::Device(context.device);
        self.refund(place, bytes);
    }

    /// Charges the current context for a module or function, unless it already holds it.
    pub fn load_code(&mut self, code: Handle, bytes: usize) -> Result {
        let owner = self.current()?;
        if bytes > 0 && !self.context(owner.context)?.code.contains_key(&code) {
            self.charge(Place::Device(owner.device), bytes)?;
            self.context(owner.context)?.code.insert(code, bytes);
        }
        Ok(())
    }

    pub fn unload_module(&mut self, module: Handle) {
        let mut unloaded = vec![module];
        self.functions.retain(|&(parent, _), &mut function| {
            unloaded.extend((parent == module).then_some(function));
            parent != module
        });
        let refund_of = |context: &mut Context| {
            (
                Place::Device(context.device),
                unloaded.iter().filter_map(|code| context.code.remove(code)).sum(),
            )
        };
        for (place, bytes) in self.contexts.values_mut().map(refund_of).collect::<Vec<_>>() {
            self.refund(place, bytes);
        }
    }
}

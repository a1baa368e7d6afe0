//! Where a call came from: Python frames, native frames, and the `backward()` call behind them.

mod backward;
mod modules;
mod native;
pub mod python;
mod table;

use vramwhy_format::Modes;

pub use backward::enter_task;
pub use native::Backtrace;
pub use table::{StackId, StackTable};

#[derive(Default)]
pub struct Stacks {
    pub table: StackTable,
    python: python::Cache,
    tasks: backward::Tasks,
    modules: modules::Modules,
}

impl Stacks {
    /// This thread's Python frames, under the `backward()` call that it is working for.
    #[inline]
    pub fn python(&mut self) -> StackId {
        self.python_and_scope(None).0
    }

    /// As [`Self::python`], with the scope of the modules that this thread is inside. With no modes
    /// there is no scope.
    #[inline]
    pub fn python_and_scope(&mut self, modes: Option<Modes>) -> (StackId, StackId) {
        let root = self.tasks.root();
        self.python.current(root, modes, &mut self.table)
    }

    pub fn knows_modules_of(&self, addresses: &[usize]) -> bool {
        self.modules.covers(addresses)
    }

    pub fn native(&mut self, backtrace: &Backtrace) -> StackId {
        if let Some(loaded) = &backtrace.modules {
            self.modules.update(loaded, backtrace.return_addresses());
        }
        backtrace.return_addresses().iter().rev().fold(0, |parent, &address| {
            match self.modules.find(address) {
                Some(module) if module.is_ours => parent,
                module => self.table.native_call(parent, module, address),
            }
        })
    }

    /// Notes that this thread is starting the autograd task at `task`, and returns its stack.
    pub fn begin_backward(&mut self, task: usize) -> StackId {
        let outer = self.tasks.root();
        let caller = self.python();
        self.tasks.begin(task, outer, self.table.backward_call(caller));
        caller
    }

    /// Forgets every stack but those that `for_each_live` passes on, and renumbers those.
    pub fn compact(&mut self, for_each_live: impl FnOnce(&mut dyn FnMut(&mut StackId))) {
        let old = std::mem::take(&mut self.table);
        let mut copier = self.table.copier(&old);
        for_each_live(&mut copier);
        self.tasks.for_each_stack(&mut copier);
        drop(copier);
        self.table.finish_compaction();
        self.python = python::Cache::default();
    }
}

pub fn reset_after_fork() {
    python::reset_after_fork();
}

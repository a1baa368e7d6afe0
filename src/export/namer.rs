//! Names the stacks of a process that is being retraced, and so cannot itself be lent to [`Names`].

use crate::model::{Names, Process};
use crate::trace::{Lookup, Origin, Stacks};

pub struct Namer<'a> {
    /// Who the process is, and only the stacks that were last asked about.
    namesake: Process,
    lookup: &'a mut Lookup,
}

impl<'a> Namer<'a> {
    pub fn new(process: &Process, lookup: &'a mut Lookup) -> Self {
        let (identity, settings) = (process.identity.clone(), process.settings.clone());
        Self { namesake: Process { identity, settings, ..Process::default() }, lookup }
    }

    /// Gives `describe` names, and the same origin as they number it. This is slow, so keep the result.
    pub fn name<T>(
        &mut self,
        stacks: &Stacks,
        origin: &Origin,
        describe: impl FnOnce(&Names<'_>, &Origin) -> T,
    ) -> T {
        let mut own = Stacks::default();
        let mut copy = |stack| own.copy(stacks, stack);
        let origin =
            Origin { api: origin.api.clone(), python: copy(origin.python), native: copy(origin.native) };
        self.namesake.stacks = own;
        describe(&Names::new(&self.namesake, self.lookup), &origin)
    }
}

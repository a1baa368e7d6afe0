//! What a thread was inside when it made a tensor: PyTorch's modes, and a chain of `nn.Module`s.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use vramwhy_format::Modes;

/// A deeper chain keeps its outer modules and its innermost one.
const DEEPEST: u32 = 256;

/// The default is for a tensor whose scope was not recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
pub struct ScopeId(u32);

/// The same for two scopes inside the same modules, whatever their modes. The default is outside any.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
pub struct ChainId(u32);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ModuleCall {
    /// The address of the Python object, by which a census names it.
    pub address: u64,
    pub class: Arc<str>,
}

struct Link {
    outer: ChainId,
    call: ModuleCall,
    depth: u32,
}

#[derive(Default)]
pub struct Scopes {
    scopes: Vec<(Modes, ChainId)>,
    scope_ids: FxHashMap<(Modes, ChainId), ScopeId>,
    links: Vec<Link>,
    chain_ids: FxHashMap<(ChainId, ModuleCall), ChainId>,
}

impl Scopes {
    /// The scope of `call`, made from within `parent`.
    pub fn enter(&mut self, parent: ScopeId, modes: Modes, call: Option<ModuleCall>) -> ScopeId {
        let chain = call.map_or(ChainId::default(), |call| self.extend(self.chain(parent), call));
        *self.scope_ids.entry((modes, chain)).or_insert_with(|| {
            self.scopes.push((modes, chain));
            ScopeId(self.scopes.len() as u32)
        })
    }

    fn extend(&mut self, outer: ChainId, call: ModuleCall) -> ChainId {
        let (outer, depth) = match self.link(outer) {
            Some(link) if link.depth == DEEPEST => (link.outer, DEEPEST),
            Some(link) => (outer, link.depth + 1),
            None => (outer, 1),
        };
        *self.chain_ids.entry((outer, call.clone())).or_insert_with(|| {
            self.links.push(Link { outer, call, depth });
            ChainId(self.links.len() as u32)
        })
    }

    fn get(&self, scope: ScopeId) -> Option<(Modes, ChainId)> {
        self.scopes.get(scope.0.checked_sub(1)? as usize).copied()
    }

    fn link(&self, chain: ChainId) -> Option<&Link> {
        self.links.get(chain.0.checked_sub(1)? as usize)
    }

    pub fn modes(&self, scope: ScopeId) -> Option<Modes> {
        self.get(scope).map(|(modes, _)| modes)
    }

    pub fn chain(&self, scope: ScopeId) -> ChainId {
        self.get(scope).map(|(_, chain)| chain).unwrap_or_default()
    }

    /// Innermost first.
    pub fn modules(&self, scope: ScopeId) -> impl Iterator<Item = &ModuleCall> {
        std::iter::successors(self.link(self.chain(scope)), |link| self.link(link.outer))
            .map(|link| &link.call)
    }
}

//! Tells whether an object leads to a target, so that the census's walk visits only those that do.
//!
//! It is a depth-first search that finds strongly connected components by the path-based method. A
//! component that is finished with no target found is closed for good, so a dataset is read once,
//! whatever its shape. What the walk has visited is closed too, so a reference back to it leads nowhere.

use super::search_states::{State, States};

pub enum Role {
    Target,
    /// It may refer to a target.
    Container,
    /// It is not entered.
    End,
}

/// # Safety
/// Each method must be given one of the graph's own nodes.
pub trait Graph {
    /// Whether `object` is sure to be an end, and so needs no state.
    unsafe fn is_leaf(&mut self, object: usize) -> bool;
    unsafe fn role(&mut self, object: usize) -> Role;
    /// Stops at the first referent for which `callback` returns true, and says whether there was one.
    unsafe fn any_referent(&mut self, object: usize, callback: impl FnMut(&mut Self, usize) -> bool) -> bool;
    /// The search has found that `object` leads to no target.
    unsafe fn passed_over(&mut self, object: usize);
}

/// In the list of work, this bit turns "enter this object" into "leave the open object at this place".
const LEAVE: usize = 1 << 63;

#[derive(Default)]
pub struct Search {
    states: States,
    reaching: Vec<usize>,
    work: Vec<usize>,
    open: Vec<usize>,
    /// Where each component that is still growing begins in `open`.
    components: Vec<u32>,
}

impl Search {
    pub fn close(&mut self, object: usize) {
        self.states.set(object, State::Closed);
    }

    pub fn is_closed(&mut self, object: usize) -> bool {
        self.states.get(object) == State::Closed
    }

    /// An object that reached a target may have done so only through objects that have been closed since.
    pub fn forget_reachability(&mut self) {
        for object in self.reaching.drain(..) {
            if self.states.get(object) == State::ReachesTarget {
                self.states.set(object, State::Unknown);
            }
        }
    }

    /// # Safety
    /// `start` must be of `graph`, and every earlier call must have had the same graph.
    pub unsafe fn leads_to_target(&mut self, graph: &mut impl Graph, start: usize) -> bool {
        // SAFETY: the caller's promise.
        let is_found = unsafe { self.run(graph, start) };
        // The rest of the open objects may lead there only through the path, which the walk will close.
        self.open.iter().for_each(|&object| self.states.set(object, State::Unknown));
        for index in 0..self.work.len() {
            if self.work[index] & LEAVE != 0 {
                self.set_reaches_target(self.open[self.work[index] & !LEAVE]);
            }
        }
        is_found
    }

    /// The targets among `starts`, and every object on a way from one of `starts` to a target.
    ///
    /// # Safety
    /// `starts` must be of `graph`, and every earlier call must have had the same graph.
    pub unsafe fn ancestors(
        &mut self,
        graph: &mut impl Graph,
        starts: impl Iterator<Item = usize>,
    ) -> Vec<usize> {
        self.forget_reachability();
        for start in starts {
            // SAFETY: the caller's promise.
            if !unsafe { self.run(graph, start) } {
                continue;
            }
            if self.open.is_empty() && self.states.get(start) == State::Unknown {
                self.set_reaches_target(start);
            }
            for place in 0..self.open.len() {
                self.set_reaches_target(self.open[place]);
            }
        }
        self.reaching.clone()
    }

    fn set_reaches_target(&mut self, object: usize) {
        self.states.set(object, State::ReachesTarget);
        self.reaching.push(object);
    }

    /// If it finds a target, every object that it leaves open leads there.
    ///
    /// # Safety
    /// As for [`Self::leads_to_target`].
    unsafe fn run(&mut self, graph: &mut impl Graph, start: usize) -> bool {
        self.work.clear();
        self.open.clear();
        self.components.clear();
        // SAFETY: the caller's promise.
        if unsafe { self.discover(graph, start) } {
            return true;
        }
        while let Some(item) = self.work.pop() {
            if item & LEAVE != 0 {
                // SAFETY: the caller's promise.
                unsafe { self.leave(graph, item & !LEAVE) };
                continue;
            }
            match self.states.get(item) {
                State::Unknown => {
                    let place = self.open.len();
                    self.states.set(item, State::Open(place as u32));
                    self.open.push(item);
                    self.components.push(place as u32);
                    self.work.push(LEAVE | place);
                    // SAFETY: only nodes of the graph join the work, and their referents are nodes too.
                    if unsafe { graph.any_referent(item, |graph, referent| self.discover(graph, referent)) } {
                        return true;
                    }
                }
                State::Open(place) => self.merge_components(place),
                State::Closed | State::ReachesTarget => {}
            }
        }
        false
    }

    /// Whether `object` is known to lead to a target. If that takes a search, it joins the work.
    ///
    /// # Safety
    /// `object` must be a node of `graph`.
    #[inline]
    unsafe fn discover(&mut self, graph: &mut impl Graph, object: usize) -> bool {
        // SAFETY: the caller's promise.
        if unsafe { graph.is_leaf(object) } {
            return false;
        }
        match self.states.get(object) {
            State::Closed => {}
            State::ReachesTarget => return true,
            State::Open(place) => self.merge_components(place),
            // SAFETY: the caller's promise.
            State::Unknown => match unsafe { graph.role(object) } {
                Role::Target => return true,
                Role::Container => self.work.push(object),
                Role::End => {}
            },
        }
        false
    }

    /// There is a cycle through the open object at `place`.
    fn merge_components(&mut self, place: u32) {
        while self.components.last().is_some_and(|&first| first > place) {
            self.components.pop();
        }
    }

    /// # Safety
    /// The open objects must be nodes of `graph`.
    unsafe fn leave(&mut self, graph: &mut impl Graph, place: usize) {
        if self.components.pop_if(|first| *first as usize == place).is_some() {
            for object in self.open.drain(place..) {
                self.states.set(object, State::Closed);
                // SAFETY: the caller's promise.
                unsafe { graph.passed_over(object) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    const SIZE: usize = 32;
    const NODES: usize = 60;

    /// Node 0 is the target.
    struct Edges(Vec<Vec<usize>>);

    impl Graph for Edges {
        unsafe fn is_leaf(&mut self, _: usize) -> bool {
            false
        }

        unsafe fn role(&mut self, object: usize) -> Role {
            if object == 0 { Role::Target } else { Role::Container }
        }

        unsafe fn any_referent(
            &mut self,
            object: usize,
            mut callback: impl FnMut(&mut Self, usize) -> bool,
        ) -> bool {
            self.0[object / SIZE].clone().into_iter().any(|node| callback(self, node * SIZE))
        }

        unsafe fn passed_over(&mut self, _: usize) {}
    }

    #[test]
    fn the_answers_are_those_of_a_plain_fixed_point_on_random_graphs() {
        for seed in 0..2000 {
            let random = |node: usize, draw: usize| mix(mix(seed, node as u64), draw as u64) as usize;
            let edges_of = |node| (1..=random(node, 0) % 4).map(|draw| random(node, draw) % NODES).collect();
            let mut graph = Edges((0..NODES).map(edges_of).collect());
            let mut reaches: Vec<bool> = (0..NODES).map(|node| node == 0).collect();
            for node in (0..NODES * NODES).map(|turn| turn % NODES) {
                reaches[node] |= graph.0[node].iter().any(|&next| reaches[next]);
            }
            let objects = || (0..NODES).map(|node| node * SIZE);

            let mut search = Search::default();
            // SAFETY: these are the nodes of the one graph.
            let found: Vec<bool> =
                objects().map(|object| unsafe { search.leads_to_target(&mut graph, object) }).collect();
            assert_eq!(found, reaches, "seed {seed}");
            // SAFETY: as above.
            let mut ancestors = unsafe { search.ancestors(&mut graph, objects()) };
            ancestors.sort();
            assert_eq!(ancestors, Vec::from_iter(objects().filter(|it| reaches[it / SIZE])), "seed {seed}");
        }
    }
}

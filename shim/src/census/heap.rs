//! Python's heap as a graph. Nothing here writes to an object, not even its count of references,
//! since in the snapshot each page that is written is a page copied.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::hash::BuildHasherDefault;

use super::cpython::Cpython;
use super::search::{Graph, Role};
use crate::cpython::Object;
use crate::hash::{FastMap, WordHasher};
use crate::raw::{self, read};

pub type ObjectSet = HashSet<Object, BuildHasherDefault<WordHasher>>;

/// Offsets in `PyObject` and `PyTypeObject`, which are the same in every build that has the GIL.
const TYPE: usize = 8;
const FLAGS: usize = 168;
const TRAVERSE: usize = 184;
const DESCRIPTOR_GET: usize = 272;
const MADE_AT_RUN_TIME: u64 = 1 << 9;
const HAS_REFERENCES: u64 = 1 << 14;

/// The collector's two links, which come just before an object. Their low bits are flags.
const LINKS: usize = 16;
const LINK_FLAGS: usize = 3;
/// The size of `struct gc_generation`, which begins with the head of a ring of objects.
const GENERATION: usize = 24;

/// # Safety
/// `object` must be a live object.
#[inline]
pub unsafe fn type_of(object: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { read(object, TYPE) }
}

/// Every object that the collector tracks, and that is older than the census.
#[derive(Clone, Copy)]
pub struct Tracked {
    heads: [usize; 4],
    first_of_ours: Object,
}

impl Tracked {
    /// `gc.get_objects` would write to each object, and leaves out those that `gc.freeze` has moved.
    ///
    /// # Safety
    /// `newest` must be the object that was tracked last, and never be freed. The collector must be off.
    pub unsafe fn before(newest: Object) -> Option<Self> {
        // SAFETY: the newest object links to the head of the youngest ring. That is followed by two
        // older generations, then before 3.14 by a pointer to itself, and then by the frozen objects.
        unsafe {
            let young = next(newest - LINKS);
            let after = young + 3 * GENERATION;
            let frozen = if read::<usize>(after, 0) == young { after + 8 } else { after };
            let heads = [young, young + GENERATION, young + 2 * GENERATION, frozen];
            let is_ring = |&head: &usize| read::<usize>(next(head), 8) & !LINK_FLAGS == head;
            heads.iter().all(is_ring).then_some(Self { heads, first_of_ours: newest })
        }
    }

    pub fn objects(self) -> impl Iterator<Item = Object> {
        self.heads.into_iter().flat_map(move |head| {
            // SAFETY: each link of a ring leads to another, and only the GIL's holder changes them.
            let links = std::iter::successors(Some(head), |&links| Some(unsafe { next(links) })).skip(1);
            let objects = links.take_while(move |&links| links != head).map(|links| links + LINKS);
            objects.take_while(move |&object| object != self.first_of_ours)
        })
    }
}

/// # Safety
/// `links` must be in one of the collector's rings.
unsafe fn next(links: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { read::<usize>(links, 0) & !LINK_FLAGS }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Category {
    Leaf,
    Container,
    Class,
    /// `torch.Tensor` itself. A dataset may have millions, on the host.
    PlainTensor,
    Target,
}

/// The classes and descriptors of PyTorch's that the script passes in.
#[derive(Clone, Copy)]
pub struct Torch {
    /// A tuple of the classes whose instances a walk is looking for.
    pub targets: Object,
    pub tensor: Object,
    pub is_cpu: Object,
    pub requires_grad: Object,
}

/// All its methods must be given live objects. Nothing of the program's is freed in a snapshot.
pub struct Heap {
    python: &'static Cpython,
    torch: Torch,
    categories: FastMap<Object, Category>,
    /// The last type that was asked about.
    recent: (Object, Category),
    pub enters_classes: bool,
    /// The classes and functions in what was passed over. The program may yet run their code.
    pub passed_code: ObjectSet,
}

impl Heap {
    pub fn new(python: &'static Cpython, torch: Torch) -> Self {
        let (categories, passed_code) = Default::default();
        Self { python, torch, categories, recent: (0, Category::Leaf), enters_classes: false, passed_code }
    }

    #[inline]
    fn category(&mut self, object: Object) -> Category {
        // SAFETY: the object is live.
        let class = unsafe { type_of(object) };
        if self.recent.0 != class {
            let category = self.categories.get(&class).copied().unwrap_or_else(|| self.learn(class));
            self.recent = (class, category);
        }
        self.recent.1
    }

    #[cold]
    fn learn(&mut self, class: Object) -> Category {
        let python = self.python;
        // SAFETY: these are live classes, and `targets` is a tuple of them.
        let category = unsafe {
            let is_a = |base| (python.PyType_IsSubtype)(class, base) != 0;
            let targets = self.torch.targets;
            let mut targets =
                (0..(python.PyTuple_Size)(targets)).map(|index| (python.PyTuple_GetItem)(targets, index));
            if class == self.torch.tensor {
                Category::PlainTensor
            // A frame may not own its variables, and then only the script can list them.
            } else if class == python.PyFrame_Type || targets.any(is_a) {
                Category::Target
            } else if is_a(python.PyType_Type) {
                Category::Class
            // Through modules, every object can be reached from every other.
            } else if read::<u64>(class, FLAGS) & HAS_REFERENCES == 0 || is_a(python.PyModule_Type) {
                Category::Leaf
            } else {
                Category::Container
            }
        };
        self.categories.insert(class, category);
        category
    }

    pub fn is_unentered_class(&mut self, object: Object) -> bool {
        !self.enters_classes && self.category(object) == Category::Class
    }

    /// Whether a plain tensor is on the host, and holds no autograd graph.
    fn is_host_data(&mut self, object: Object) -> bool {
        self.get(self.torch.is_cpu, object) == self.python._Py_TrueStruct
            && self.get(self.torch.requires_grad, object) == self.python._Py_FalseStruct
    }

    pub fn is_on_host(&mut self, object: Object) -> bool {
        let is_tensor = matches!(self.category(object), Category::PlainTensor | Category::Target)
            // SAFETY: the object is live, and both are classes.
            && unsafe { (self.python.PyType_IsSubtype)(type_of(object), self.torch.tensor) } != 0;
        is_tensor && self.get(self.torch.is_cpu, object) == self.python._Py_TrueStruct
    }

    /// What `descriptor` gives for `object`, as a new reference, or null.
    pub fn get(&self, descriptor: Object, object: Object) -> Object {
        type Get = extern "C" fn(Object, Object, Object) -> Object;
        // SAFETY: both are live, and the first is a descriptor, so its class has this function.
        unsafe {
            let value =
                raw::function::<Get>(read(type_of(descriptor), DESCRIPTOR_GET))(descriptor, object, 0);
            if value == 0 {
                (self.python.PyErr_Clear)();
            }
            value
        }
    }

    /// As `gc.get_referents`, until `callback` returns true.
    pub fn traverse<F: FnMut(&mut Self, Object) -> bool>(&mut self, object: Object, callback: F) -> bool {
        type Visit = extern "C" fn(Object, *mut c_void) -> c_int;
        type Traverse = extern "C" fn(Object, Visit, *mut c_void) -> c_int;

        extern "C" fn each<F: FnMut(&mut Heap, Object) -> bool>(
            referent: Object,
            state: *mut c_void,
        ) -> c_int {
            // SAFETY: this is the pointer that is passed below, and nothing else uses it meanwhile.
            let (heap, callback, is_done) = unsafe { &mut *state.cast::<(&mut Heap, F, bool)>() };
            // Some extensions go on after they are told to stop.
            *is_done = *is_done || (referent != 0 && callback(heap, referent));
            c_int::from(*is_done)
        }

        // SAFETY: the object is live, and the collector itself calls this function on a tracked one.
        unsafe {
            if (self.python.PyObject_GC_IsTracked)(object) == 0 {
                return false;
            }
            let mut state = (self, callback, false);
            raw::function::<Traverse>(read(type_of(object), TRAVERSE))(
                object,
                each::<F>,
                (&raw mut state).cast(),
            );
            state.2
        }
    }
}

impl Graph for Heap {
    #[inline]
    fn is_leaf(&mut self, object: Object) -> bool {
        self.category(object) == Category::Leaf
    }

    #[inline]
    fn role(&mut self, object: Object) -> Role {
        match self.category(object) {
            Category::Target => Role::Target,
            Category::PlainTensor if !self.is_host_data(object) => Role::Target,
            Category::Class if !self.enters_classes => {
                self.passed_code.insert(object);
                Role::End
            }
            _ => Role::Container,
        }
    }

    #[inline]
    fn any_referent(&mut self, object: Object, mut callback: impl FnMut(&mut Self, Object) -> bool) -> bool {
        // SAFETY: the object is live.
        let skipped = if self.enters_classes { 0 } else { unsafe { type_of(object) } };
        self.traverse(object, |heap, referent| referent != skipped && callback(heap, referent))
    }

    #[inline]
    fn passed_over(&mut self, object: Object) {
        // SAFETY: the object is live, and so is its class.
        let (class, flags) = unsafe { (type_of(object), read::<u64>(type_of(object), FLAGS)) };
        if class == self.python.PyFunction_Type {
            self.passed_code.insert(object);
        } else if flags & MADE_AT_RUN_TIME != 0 {
            self.passed_code.insert(class);
        }
    }
}

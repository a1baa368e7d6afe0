//! The C entry points, a file per family.

use std::ffi::c_void;

/// Exports functions, and lists them for cuGetProcAddress in a constant named `ENTRY_POINTS`.
///
/// Each item is `[NAME VERSION, ...] (ARGUMENTS) { BODY }`: the variants that share a signature, each
/// with the first CUDA version that selects it. The body gives a `Result`, and can read `PER_THREAD`.
/// Trailing arguments that the simulator ignores are left out, which the C calling convention allows.
macro_rules! entry_points {
    ($([$($name:ident $version:literal),+] $arguments:tt $body:block)*) => {
        $($(
            #[unsafe(no_mangle)]
            extern "C" fn $name $arguments -> i32 {
                #[allow(dead_code)]
                const PER_THREAD: bool = is_per_thread(stringify!($name));
                let result = fail_if_asked(stringify!($name)).and_then(|()| -> Result { $body });
                report(stringify!($name), result)
            }
        )+)*

        pub(super) const ENTRY_POINTS: &[super::EntryPoint] = &[$($(
            super::EntryPoint { name: stringify!($name), version: $version, address: $name as *const _ },
        )+)*];
    };
}

mod arrays;
mod code;
mod contexts;
mod copies;
mod devices;
mod graphs;
mod lookup;
mod memory;
mod pointers;
mod pools;
mod sharing;
mod streams;
mod vmm;

struct EntryPoint {
    name: &'static str,
    version: i32,
    address: *const c_void,
}

const FAMILIES: &[&[EntryPoint]] = &[
    arrays::ENTRY_POINTS,
    code::ENTRY_POINTS,
    contexts::ENTRY_POINTS,
    copies::ENTRY_POINTS,
    devices::ENTRY_POINTS,
    graphs::ENTRY_POINTS,
    lookup::ENTRY_POINTS,
    memory::ENTRY_POINTS,
    pointers::ENTRY_POINTS,
    pools::ENTRY_POINTS,
    sharing::ENTRY_POINTS,
    streams::ENTRY_POINTS,
    vmm::ENTRY_POINTS,
];

mod prelude {
    pub use simgpu_common::abi::*;
    pub use simgpu_common::settings::SETTINGS;
    pub use simgpu_common::status::*;

    pub use crate::books::capture::StreamArg;
    pub use crate::books::{Books, PAGE, Place, with_books};

    /// Stores what the books answer. A null pointer fails before anything changes.
    pub fn answer<T>(out: Out<T>, action: impl FnOnce(&mut Books) -> Result<T>) -> Result {
        let out = required(out)?;
        *out = with_books(action)?;
        Ok(())
    }

    /// All that a call with no effect on the books does.
    pub fn need_context() -> Result {
        with_books(|books| books.current().map(drop))
    }

    pub const PINNED_TYPE: u32 = 1;
    pub const MANAGED_TYPE: u32 = 2;

    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Location {
        kind: u32,
        id: i32,
    }

    impl Location {
        pub fn place(self, allocation_type: u32, books: &Books) -> Result<Place> {
            match (allocation_type, self.kind) {
                (PINNED_TYPE, 1) => books.card(self.id).map(|_| Place::Device(self.id)),
                (PINNED_TYPE, 2..=4) => Ok(Place::Pinned),
                (MANAGED_TYPE, _) => Ok(Place::Elsewhere),
                _ => Err(INVALID_VALUE),
            }
        }

        pub fn of(place: Place) -> Location {
            match place {
                Place::Device(id) => Location { kind: 1, id },
                Place::Pinned | Place::Elsewhere => Location { kind: 2, id: 0 },
            }
        }
    }

    /// The start of CUmemPoolProps and of CUmemAllocationProp.
    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Placement {
        pub allocation_type: u32,
        pub handle_types: u32,
        pub location: Location,
    }

    impl Placement {
        pub fn place(self, books: &Books) -> Result<Place> {
            self.location.place(self.allocation_type, books)
        }

        pub fn of(place: Place) -> Placement {
            Placement { allocation_type: PINNED_TYPE, handle_types: 0, location: Location::of(place) }
        }
    }
}

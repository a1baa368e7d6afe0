//! The executables and libraries in the process, so that a return address outlives the run.

use std::ops::Range;
use std::rc::Rc;

use crate::hash::FastMap;
use crate::loader;

#[derive(Clone)]
pub struct LoadedModule {
    span: Range<usize>,
    pub bias: usize,
    pub path: Rc<[u8]>,
    pub build_id: Rc<[u8]>,
    pub is_ours: bool,
}

pub struct ModuleList {
    generation: u64,
    modules: Vec<LoadedModule>,
}

impl ModuleList {
    /// Takes the loader's lock.
    pub fn now() -> Self {
        Self { generation: loader::generation(), modules: list() }
    }
}

/// A module as it is copied under the loader's lock. Its path and build id are ranges of a shared buffer.
struct Copied {
    span: Range<usize>,
    bias: usize,
    is_ours: bool,
    path: Range<usize>,
    build_id: Range<usize>,
}

fn copy_from_loader() -> (Vec<Copied>, Vec<u8>) {
    // Nothing may allocate under the loader's lock, so measure first and then fill.
    let mut count = 0;
    let mut byte_count = 0;
    loader::find(|object| {
        count += 1;
        byte_count += object.path().count_bytes() + object.build_id().map_or(0, <[u8]>::len);
        None::<()>
    });
    let mut found = Vec::with_capacity(count + 16);
    let mut bytes = Vec::with_capacity(byte_count + 4096);
    loader::find(|object| {
        let path = object.path().to_bytes();
        let build_id = object.build_id().unwrap_or_default();
        if found.len() < found.capacity() && bytes.len() + path.len() + build_id.len() <= bytes.capacity() {
            let mut append = |part: &[u8]| {
                bytes.extend_from_slice(part);
                bytes.len() - part.len()..bytes.len()
            };
            found.push(Copied {
                span: object.span(),
                bias: object.bias(),
                is_ours: object.is_ours(),
                path: append(path),
                build_id: append(build_id),
            });
        }
        None::<()>
    });
    (found, bytes)
}

fn list() -> Vec<LoadedModule> {
    let (found, bytes) = copy_from_loader();
    let mut maps = None;
    let describe = |Copied { span, bias, is_ours, path, build_id }| {
        let mut path = &bytes[path];
        // The main program has no name here, and a relative one is wrong after a `chdir`.
        if !path.starts_with(b"/") && !path.starts_with(b"linux-vdso") {
            let maps = maps.get_or_insert_with(|| std::fs::read("/proc/self/maps").unwrap_or_default());
            path = file_mapped_at(maps, span.start).unwrap_or(path);
        }
        LoadedModule { span, bias, path: path.into(), build_id: bytes[build_id].into(), is_ours }
    };
    let mut modules: Vec<LoadedModule> = found.into_iter().map(describe).collect();
    modules.sort_by_key(|module| module.span.start);
    modules
}

fn file_mapped_at(maps: &[u8], address: usize) -> Option<&[u8]> {
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (start, end) =
            std::str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        if !range.contains(&address) {
            return None;
        }
        Some(&line[line.iter().position(|&byte| byte == b'/')?..])
    })
}

#[derive(Default)]
pub struct Modules {
    generation: u64,
    /// In address order.
    loaded: Vec<LoadedModule>,
    /// Addresses that a fresh list did not cover: code made at run time.
    generated_code: FastMap<usize, ()>,
}

impl Modules {
    /// `addresses` are those that the list was made for.
    pub fn update(&mut self, list: &ModuleList, addresses: &[usize]) {
        const MOST_GENERATED: usize = 4096;
        // Copied, not shared: the list's counts are dropped outside the recorder's lock.
        let copy = |module: &LoadedModule| LoadedModule {
            path: module.path[..].into(),
            build_id: module.build_id[..].into(),
            ..module.clone()
        };
        self.generation = list.generation;
        self.loaded = list.modules.iter().map(copy).collect();
        if self.generated_code.len() > MOST_GENERATED {
            self.generated_code.clear();
        }
        let unexplained: Vec<_> = addresses
            .iter()
            .filter(|&&address| self.find(address).is_none())
            .map(|&address| (address, ()))
            .collect();
        self.generated_code.extend(unexplained);
    }

    pub fn covers(&self, addresses: &[usize]) -> bool {
        let is_known =
            |address: &usize| self.find(*address).is_some() || self.generated_code.contains_key(address);
        self.generation == loader::generation() && addresses.iter().all(is_known)
    }

    pub fn find(&self, address: usize) -> Option<&LoadedModule> {
        let after = self.loaded.partition_point(|module| module.span.start <= address);
        self.loaded[..after].last().filter(|module| module.span.contains(&address))
    }
}

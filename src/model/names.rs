//! Puts names to a process's stacks, and picks out the line that is the user's own.

use std::cell::RefCell;

use serde::Serialize;

use super::Process;
use super::libraries::{PYTORCH, installed_package, is_cuda_itself, library_of};
use crate::trace::{Frame, Lookup, Module, Origin, StackId};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Site {
    /// A source file; or the binary, where it has no debug information.
    pub file: String,
    pub line: Option<u32>,
    pub function: String,
    /// The text of the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// For a native frame, the binary and the return address in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary: Option<String>,
}

impl Site {
    /// Whether it is a native frame of Python itself.
    pub fn is_interpreter(&self) -> bool {
        self.binary.as_ref().is_some_and(|name| name.starts_with("python") || name.starts_with("libpython"))
    }
}

/// Whose code a frame is, from the most telling to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    User,
    /// `python -c`, an interactive prompt, or code that a library made with `exec`.
    Typed,
    Package,
    Framework,
    System,
}

fn owner_of_python(file: &str) -> Owner {
    let in_standard_library = ["/lib/python3", "/lib64/python3"].iter().any(|folder| file.contains(folder));
    // The script that pip writes for a package's command only imports that package.
    let is_console_script =
        file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'));
    match installed_package(file) {
        Some("torch" | "triton" | "cupy" | "jax" | "numba" | "cuda") => Owner::Framework,
        Some(_) => Owner::Package,
        None if in_standard_library || is_console_script || file.starts_with("<frozen ") => Owner::System,
        None if file.starts_with("<ipython-input") => Owner::User,
        None if file.contains("/torchinductor_") || file.starts_with("<eval_with_key>") => Owner::Framework,
        None if file.starts_with('<') => Owner::Typed,
        None => Owner::User,
    }
}

fn is_system_binary(module: &Module) -> bool {
    let is_named = |prefix: &&str| module.file_name().starts_with(prefix);
    is_cuda_itself(module)
        || ["libc.", "libc-", "ld-linux", "libpthread", "libstdc++", "libffi", "libpython", "python"]
            .iter()
            .any(is_named)
}

fn owner_of_native(site: &Site) -> Owner {
    let foreign_folders = ["/usr/include/", "/usr/local/cuda", "/usr/lib/", "/.cargo/registry/", "/rustc/"];
    match site.line {
        _ if is_runtime_function(&site.function)
            || site.function.contains("cudart")
            || site.function == "_start" =>
        {
            Owner::System
        }
        Some(_) if foreign_folders.iter().any(|folder| site.file.contains(folder)) => Owner::Framework,
        Some(_) => Owner::User,
        None => Owner::Package,
    }
}

/// Whether `name` is an allocating function of the CUDA runtime.
fn is_runtime_function(name: &str) -> bool {
    const NAMES: [&str; 13] = [
        "cudaMalloc",
        "cudaMallocPitch",
        "cudaMalloc3D",
        "cudaMallocManaged",
        "cudaMallocHost",
        "cudaHostAlloc",
        "cudaHostRegister",
        "cudaMallocAsync",
        "cudaMallocFromPoolAsync",
        "cudaMallocArray",
        "cudaMalloc3DArray",
        "cudaMallocMipmappedArray",
        "cudaIpcOpenMemHandle",
    ];
    NAMES.contains(&name.trim_end_matches("_ptsz"))
}

pub struct Names<'a> {
    process: &'a Process,
    lookup: RefCell<&'a mut Lookup>,
}

impl<'a> Names<'a> {
    pub fn new(process: &'a Process, lookup: &'a mut Lookup) -> Self {
        Self { process, lookup: RefCell::new(lookup) }
    }

    fn with_source(&self, mut site: Site) -> Site {
        let Process { identity, .. } = self.process;
        site.source = site.line.and_then(|line| {
            self.lookup.borrow_mut().source_line(self.process.run(), identity, &site.file, line)
        });
        site
    }

    /// The sites of one frame, innermost first.
    fn expand(&self, frame: &Frame) -> Vec<Site> {
        let site = |file: &str, line, function: &str, binary| Site {
            file: file.into(),
            line,
            function: function.into(),
            source: None,
            binary,
        };
        match frame {
            Frame::Python { file, function, line } => {
                vec![site(file, Some(*line).filter(|&line| line != 0), function, None)]
            }
            Frame::Backward => Vec::new(),
            Frame::Native { module: None, offset } => vec![site("?", None, &format!("{offset:#x}"), None)],
            Frame::Native { module: Some(module), offset } => {
                let (path, binary) =
                    (module.path.to_string_lossy(), Some(format!("{}+{offset:#x}", module.file_name())));
                let mut lookup = self.lookup.borrow_mut();
                match lookup.symbols(self.process.run(), &self.process.identity, module, *offset) {
                    [] => vec![site(&path, None, &format!("{offset:#x}"), binary)],
                    symbols => symbols
                        .iter()
                        .map(|it| {
                            site(it.file.as_deref().unwrap_or(&path), it.line, &it.function, binary.clone())
                        })
                        .collect(),
                }
            }
        }
    }

    /// Every frame, innermost first.
    pub fn frames(&self, stack: StackId) -> Vec<Site> {
        self.process.stacks.frames(stack).flat_map(|frame| self.expand(frame)).collect()
    }

    /// The user's own lines on the way to a call, innermost first. A program that is all installed
    /// packages gets theirs.
    pub fn own_lines(&self, origin: &Origin) -> Vec<Site> {
        let python = self.frames(origin.python).into_iter().map(|site| (owner_of_python(&site.file), site));
        let mut candidates: Vec<(Owner, Site)> = python.collect();
        if candidates.is_empty() {
            let is_telling = |frame: &&Frame| !matches!(frame, Frame::Native { module: Some(it), .. } if is_system_binary(it));
            let native = self
                .process
                .stacks
                .frames(origin.native)
                .filter(is_telling)
                .flat_map(|frame| self.expand(frame));
            candidates.extend(native.map(|site| (owner_of_native(&site), Site { binary: None, ..site })));
        }
        let best = candidates.iter().map(|(owner, _)| *owner).min();
        candidates
            .into_iter()
            .filter(|(owner, _)| Some(*owner) == best)
            .map(|(_, site)| self.with_source(site))
            .collect()
    }

    pub fn site(&self, origin: &Origin) -> Option<Site> {
        self.own_lines(origin).into_iter().next()
    }

    pub fn is_backward(&self, stack: StackId) -> bool {
        self.process.stacks.frames(stack).any(|frame| *frame == Frame::Backward)
    }

    pub fn library(&self, origin: &Origin) -> String {
        let unnamed = if origin.api.is_empty() { PYTORCH } else { "unknown" };
        library_of(&self.process.stacks, origin.native).unwrap_or_else(|| unnamed.to_owned())
    }

    /// The function that the program called. A static runtime cannot be intercepted, but its
    /// function is there on the stack, just outside the driver call.
    pub fn api(&self, origin: &Origin) -> String {
        const RUNTIME_DEPTH: usize = 8;
        let is_driver_name = origin.api.starts_with("cu") && !origin.api.starts_with("cuda");
        let mut frames = self
            .process
            .stacks
            .frames(origin.native)
            .take(if is_driver_name { RUNTIME_DEPTH } else { 0 })
            .peekable();
        let module_of =
            |frame: &Frame| if let Frame::Native { module, .. } = frame { module.clone() } else { None };
        let innermost = frames.peek().and_then(|frame| module_of(frame));
        let sites =
            frames.take_while(|frame| module_of(frame) == innermost).flat_map(|frame| self.expand(frame));
        let function =
            sites.map(|site| site.function).filter(|function| is_runtime_function(function)).last();
        function
            .map_or_else(|| origin.api.to_string(), |function| function.trim_end_matches("_ptsz").to_owned())
    }

    /// Looks up all that any later report could show, so that it can be saved with the recording.
    pub fn look_up_everything(&self) {
        for frame in self.process.stacks.all_frames() {
            for site in self.expand(frame) {
                let is_users = match frame {
                    Frame::Native { module, .. } => {
                        !module.as_deref().is_some_and(is_system_binary)
                            && owner_of_native(&site) == Owner::User
                    }
                    _ => owner_of_python(&site.file) == Owner::User,
                };
                if is_users {
                    self.with_source(site);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_files_are_told_apart_by_where_they_lie() {
        for (file, owner) in [
            ("/home/me/project/train.py", Owner::User),
            ("/home/me/bin/train.py", Owner::User),
            ("<string>", Owner::Typed),
            ("/env/lib/python3.11/site-packages/transformers/trainer.py", Owner::Package),
            ("/usr/lib/python3/dist-packages/torch/nn/modules/linear.py", Owner::Framework),
            ("/tmp/torchinductor_me/ab/cab.py", Owner::Framework),
            ("/usr/lib/python3.12/threading.py", Owner::System),
            ("/env/bin/vllm", Owner::System),
            ("<frozen runpy>", Owner::System),
        ] {
            assert_eq!(owner_of_python(file), owner, "{file}");
        }
    }
}

//! Whose code a frame is.

use super::libraries::is_cuda_itself;
use crate::trace::Module;

/// Whose code it is. A report shows the frames of the first of these that a stack has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    User,
    /// `python -c`, an interactive prompt, or code that a library made with `exec`.
    Typed,
    Package,
    Framework,
    System,
}

/// Inductor names a file `c` and a hash, and puts it in a folder named after the hash's start. Its
/// cache may be anywhere.
fn is_made_by_inductor(file: &str) -> bool {
    const NAME_LENGTH: usize = 52;
    let mut parts = file.rsplit('/');
    let name = parts.next().and_then(|name| name.strip_suffix(".py"));
    let folder = parts.next();
    name.is_some_and(|name| name.len() == NAME_LENGTH && name.starts_with('c') && name.get(1..3) == folder)
}

/// `package` gives the installed package that the file is part of, if any.
pub fn owner_of_python(file: &str, package: impl FnOnce() -> Option<String>) -> Owner {
    let is_of_windows = file.get(1..3) == Some(":/");
    let folders = if is_of_windows { ["/Lib/", "/lib/"] } else { ["/lib/python3", "/lib64/python3"] };
    let in_standard_library = folders.iter().any(|folder| file.contains(folder));
    // The script that pip writes for a package's command only imports that package.
    let is_console_script =
        file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'));
    // Transformers and diffusers download a model's own code to these.
    let is_from_a_hub = ["/transformers_modules/", "/diffusers_modules/"].iter().any(|it| file.contains(it));
    match package().as_deref() {
        _ if is_console_script || file.starts_with("<frozen ") => Owner::System,
        Some("torch" | "triton" | "cupy" | "jax" | "numba" | "cuda") => Owner::Framework,
        Some(_) => Owner::Package,
        None if in_standard_library => Owner::System,
        None if is_from_a_hub => Owner::Package,
        None if file.starts_with("<ipython-input") => Owner::User,
        None if is_made_by_inductor(file) || file.starts_with("<eval_with_key>") => Owner::Framework,
        None if file.starts_with('<') => Owner::Typed,
        None => Owner::User,
    }
}

pub fn is_system_binary(module: &Module) -> bool {
    const PREFIXES: [&str; 8] =
        ["libc.", "libc-", "ld-linux", "libpthread", "libstdc++", "libffi", "libpython", "python"];
    is_cuda_itself(module) || PREFIXES.iter().any(|prefix| module.file_name().starts_with(prefix))
}

/// `source` is the frame's source file, if its binary has debug information.
pub fn owner_of_native(function: &str, source: Option<&str>) -> Owner {
    let foreign_folders = ["/usr/include/", "/usr/local/cuda", "/usr/lib/", "/.cargo/registry/", "/rustc/"];
    match source {
        _ if is_runtime_function(function) || function.contains("cudart") || function == "_start" => {
            Owner::System
        }
        Some(file) if foreign_folders.iter().any(|folder| file.contains(folder)) => Owner::Framework,
        Some(_) => Owner::User,
        None => Owner::Package,
    }
}

/// Whether `name` is an allocating function of the CUDA runtime.
pub fn is_runtime_function(name: &str) -> bool {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frameworks::site_package;

    #[test]
    fn python_files_are_told_apart() {
        for (file, owner) in [
            ("/home/me/project/train.py", Owner::User),
            ("/home/me/bin/train.py", Owner::User),
            ("<string>", Owner::Typed),
            ("/env/lib/python3.11/site-packages/transformers/trainer.py", Owner::Package),
            ("/home/me/.cache/huggingface/modules/transformers_modules/a/modeling_a.py", Owner::Package),
            ("/usr/lib/python3/dist-packages/torch/nn/modules/linear.py", Owner::Framework),
            ("/scratch/any/ab/cab3x5kq7wmz2vd6hjn4rtyu7opl2sfg3ezc5vbn6mqa4wsx7edc.py", Owner::Framework),
            ("/scratch/any/ab/cab.py", Owner::User),
            ("/usr/lib/python3.12/threading.py", Owner::System),
            ("C:/Python311/Lib/threading.py", Owner::System),
            ("/env/bin/vllm", Owner::System),
            ("<frozen runpy>", Owner::System),
        ] {
            assert_eq!(owner_of_python(file, || site_package(file).map(str::to_owned)), owner, "{file}");
        }
    }
}

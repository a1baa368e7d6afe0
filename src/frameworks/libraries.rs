//! Which library made a driver call, judged by the binaries on its native stack.

use vramwhy_format::PoolOwner;

use crate::trace::{Frame, Module, StackId, Stacks};

pub const PYTORCH: &str = "PyTorch";

/// The binary that holds each framework's allocator, by the prefix of its file name.
const ALLOCATORS: &[(&str, PoolOwner)] = &[("libc10_cuda", PoolOwner::PyTorch)];

/// Prefixes of file names.
const KNOWN_LIBRARIES: &[(&str, &str)] = &[
    ("libc10", PYTORCH),
    ("libtorch", PYTORCH),
    ("libcublas", "cuBLAS"),
    ("libcudnn", "cuDNN"),
    ("libcufft", "cuFFT"),
    ("libcurand", "cuRAND"),
    ("libcusolver", "cuSOLVER"),
    ("libcusparse", "cuSPARSE"),
    ("libnccl", "NCCL"),
    ("libnvshmem", "NVSHMEM"),
    ("libnvinfer", "TensorRT"),
    ("libonnxruntime", "ONNX Runtime"),
    ("libtensorflow", "TensorFlow"),
    ("libffi", "ctypes or cffi"),
    ("_ctypes", "ctypes or cffi"),
    ("_cffi", "ctypes or cffi"),
];

/// Prefixes of the top-level folders of installed Python packages.
const KNOWN_PACKAGES: &[(&str, &str)] =
    &[("cupy", "CuPy"), ("jax", "JAX"), ("tensorflow", "TensorFlow"), ("cuda", "cuda-python")];

/// Whether the library hands out parts of what it takes from the driver, unseen by us.
pub fn keeps_own_pool(library: &str) -> bool {
    ["CuPy", "JAX", "TensorFlow", "ONNX Runtime", "rmm", "librmm"].contains(&library)
}

/// Whether a framework calls the library, and keeps its handles and buffers for as long as it runs.
pub fn is_helper_library(library: &str) -> bool {
    ["cuBLAS", "cuDNN", "cuRAND", "cuSOLVER", "cuSPARSE", "NCCL"].contains(&library)
}

/// The top-level package of a file in the usual place for installed ones.
pub fn site_package(path: &str) -> Option<&str> {
    let (_, inside) = path.rsplit_once("/site-packages/").or_else(|| path.rsplit_once("/dist-packages/"))?;
    inside.split(['/', '.']).next()
}

/// Whether the module only carries a call to the driver on someone else's behalf.
pub fn is_cuda_itself(module: &Module) -> bool {
    ["libcudart", "libcuda.", "libvramwhy"].iter().any(|prefix| module.file_name().starts_with(prefix))
}

fn caller(stacks: &Stacks, native: StackId) -> Option<&Module> {
    stacks.frames(native).filter_map(Frame::module).find(|module| !is_cuda_itself(module))
}

/// The framework whose allocator made the call.
pub fn pool_owner(stacks: &Stacks, native: StackId) -> Option<PoolOwner> {
    let binary = caller(stacks, native)?.file_name();
    ALLOCATORS.iter().find(|(prefix, _)| binary.starts_with(prefix)).map(|&(_, owner)| owner)
}

pub fn library_of(stacks: &Stacks, native: StackId) -> Option<String> {
    let module = caller(stacks, native)?;
    let known = |table: &[(&str, &'static str)], name: &str| {
        table.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|it| it.1)
    };
    let package =
        || site_package(module.path.to_str()?).map(|name| known(KNOWN_PACKAGES, name).unwrap_or(name));
    Some(known(KNOWN_LIBRARIES, module.file_name()).or_else(package).unwrap_or(module.file_name()).to_owned())
}

//! PyTorch's caching allocator and autograd engine, seen through calls that its libraries make to
//! one another. The allocator makes its calls under its own lock, so nothing here takes the GIL.

mod errors;
pub mod modes;

use std::cell::Cell;

use once_cell::race::OnceBox;
use vramwhy_format::{Backward, Failure, Kind, Layer, Segment};

use self::modes::CUDA_DEVICE_TYPE;
use crate::guard::{protect, protect_without_system_calls, without_cancellation};
use crate::hooks::capture;
use crate::hooks::dispatch::OUT_OF_MEMORY;
use crate::interpose::Frame;
use crate::ledger::Block;
use crate::measure;
use crate::stacks;
use crate::writer::Landmark;
use crate::{census, loader, raw, recorder};

const LARGEST_SMALL_BLOCK: u64 = 1 << 20;

thread_local! {
    /// The size that the allocator is rounding. Requests under 512 bytes never show here.
    static REQUESTED: Cell<u64> = const { Cell::new(0) };
    /// Whether this thread has had memory from the driver since its last tensor.
    static MAY_HAVE_NEW_SEGMENT: Cell<bool> = const { Cell::new(false) };
}

pub fn expect_segment() {
    MAY_HAVE_NEW_SEGMENT.set(true);
}

/// A `c10::Device` is a type and an index, a byte each. CPU tensors are reported here too.
#[inline]
fn cuda_device(register: usize) -> Option<u32> {
    let [device_type, index, ..] = register.to_le_bytes();
    (device_type == CUDA_DEVICE_TYPE).then(|| u32::try_from(index as i8).ok())?
}

/// `roundup_power2_divisions(size)`.
#[inline]
pub fn request(frame: &Frame) {
    REQUESTED.set(frame.register(0) as u64);
}

#[inline]
fn take_request(rounded: u64) -> Option<u64> {
    Some(REQUESTED.take()).filter(|size| (1..=rounded).contains(size))
}

/// `reportMemoryUsageToProfiler(pointer, signed size, allocated, reserved, device)`.
#[inline]
pub fn block(frame: &Frame) {
    let Some(device) = cuda_device(frame.register(4)) else { return };
    let [address, size, allocated, reserved] = [0, 1, 2, 3].map(|index| frame.register(index) as u64);
    let block = Block { device, address, size: (size as i64).unsigned_abs(), allocated, reserved };
    protect_without_system_calls(|| {
        if (size as i64) < 0 {
            return recorder::if_recording(|recorder| {
                recorder.check_for_python_shutdown();
                recorder.tensors.free(block, &mut recorder.journal);
            });
        }
        if MAY_HAVE_NEW_SEGMENT.take() || !recorder::is_recording() {
            without_cancellation(|| claim_segment(block));
        }
        let modes = modes::current();
        recorder::if_recording(|recorder| {
            recorder.tensors.allocate(block, take_request(block.size), modes, &mut recorder.journal)
        })
    });
}

/// A segment is made for the tensor that follows it, and serves that tensor's stream and size class
/// for life. So this is all that is needed to tell PyTorch's memory from other libraries'.
#[cold]
fn claim_segment(block: Block) {
    let stream = current_stream(block.device);
    let captured = stream.is_some_and(|stream| capture::includes(stream as usize));
    let segment = Segment { id: 0, stream, small: block.size <= LARGEST_SMALL_BLOCK, captured, pool: 0 };
    // With the driver out of our sight, this is the first chance to find Python.
    let backtrace = (!recorder::is_recording()).then(crate::hooks::backtrace);
    errors::watch();
    recorder::record(|recorder| {
        if let Some(backtrace) = &backtrace {
            recorder.stacks(backtrace);
        }
        recorder.driver.claim(
            block.address..block.address.saturating_add(block.size),
            segment,
            &mut recorder.journal,
        );
    });
}

/// `reportOutOfMemoryToProfiler(size, allocated, reserved, device)`.
pub fn out_of_memory(frame: &Frame) {
    let Some(device) = cuda_device(frame.register(3)) else { return };
    let [rounded, allocated, reserved] = [0, 1, 2].map(|index| frame.register(index) as u64);
    protect(|| {
        let (backtrace, stream, modes) =
            (crate::hooks::backtrace(), current_stream(device), modes::current());
        let free = measure::read_free_memory(Some(device), 0);
        errors::watch();
        recorder::record(|recorder| {
            recorder.reread_settings();
            recorder.landmark(Landmark::OutOfMemory);
            let (python, native) = recorder.stacks(&backtrace);
            let journal = &mut recorder.journal;
            recorder.tensors.compare(device, allocated, reserved, journal);
            let failure = Failure {
                layer: Layer::Pool,
                pool: 0,
                api: journal.text(b"PyTorch"),
                code: OUT_OF_MEMORY,
                kind: Kind::Device,
                device: Some(device),
                size: take_request(rounded).or(Some(rounded)),
                free,
                python: journal.stack(python),
                native: journal.stack(native),
                stream,
            };
            let (_, scope) = journal.stacks.python_and_scope(modes);
            journal.in_scope(scope);
            journal.on_this_thread(None);
            journal.event(failure);
            census::out_of_memory(recorder, python);
        });
    });
}

/// The task that a `const shared_ptr<GraphTask>&` points to.
#[inline]
fn task(reference: usize) -> usize {
    // SAFETY: a reference is never null, and a shared_ptr begins with its object's address.
    unsafe { raw::read(reference, 0) }
}

/// `Engine::execute_with_graph_task(task, ...)`, after the hidden pointer to its result and `this`.
pub fn backward(frame: &Frame) {
    protect(|| {
        crate::python_callbacks::request_pending_call();
        recorder::if_recording(|recorder| {
            let journal = &mut recorder.journal;
            let caller = journal.stacks.begin_backward(task(frame.register(2)));
            let stack = journal.stack(caller);
            journal.on_this_thread(None);
            journal.event(Backward { stack });
        })
    });
}

/// `Engine::evaluate_function(task, ...)`, after `this`.
#[inline]
pub fn backward_step(frame: &Frame) {
    stacks::enter_task(task(frame.register(1)));
}

/// The handle of PyTorch's current stream. The allocator has just asked the same, so this neither
/// initialises anything nor throws.
fn current_stream(device: u32) -> Option<u64> {
    /// A `c10::cuda::CUDAStream`, which is returned in two registers.
    #[repr(C)]
    struct Stream([u64; 2]);
    struct Functions {
        current: extern "C" fn(i8) -> Stream,
        handle: extern "C" fn(&Stream) -> u64,
    }
    static FUNCTIONS: OnceBox<Option<Functions>> = OnceBox::new();
    // SAFETY: these are getCurrentCUDAStream(DeviceIndex) and CUDAStream::stream() const.
    let find = || unsafe {
        Some(Functions {
            current: raw::function(loader::first_definition(c"_ZN3c104cuda20getCurrentCUDAStreamEa")?),
            handle: raw::function(loader::first_definition(c"_ZNK3c104cuda10CUDAStream6streamEv")?),
        })
    };
    let functions = FUNCTIONS.get_or_init(|| Box::new(find())).as_ref()?;
    Some((functions.handle)(&(functions.current)(device as i8)))
}

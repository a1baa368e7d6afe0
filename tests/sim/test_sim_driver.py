"""The simulated driver keeps memory for as long as CUDA documents."""

import ctypes
import os
import signal
import threading

from sim_harness import (
    CAPTURE_INVALIDATED,
    CAPTURE_UNSUPPORTED,
    CONTEXT,
    INVALID_VALUE,
    MIB,
    OUT_OF_MEMORY,
    Library,
    books,
    charged,
    cu,
    in_child,
    out,
    placement,
    simulated,
    start,
    words,
)

NOT_READY = 600


@simulated(SIMGPU_PINNED_MIB="8")
def test_only_whole_pages_of_device_memory_are_charged():
    start()
    small = [cu.make("cuMemAlloc_v2", 1000) for _ in range(100)]
    assert (books().plain, charged()) == (100_000, 2)
    for address in small:
        cu("cuMemFree_v2", address)
    large = cu.make("cuMemAlloc_v2", 3 * MIB)
    assert charged() == 4
    cu("cuMemFree_v2", large)

    cu.make("cuMemAllocManaged", 1 << 36, 1)
    cu.make("cuMemHostAlloc", 8 * MIB, 0)
    assert cu.status("cuMemHostAlloc", out(), 1, 0) == OUT_OF_MEMORY
    assert cu.status("cuMemAlloc_v2", out(), 2**64 - 1) == OUT_OF_MEMORY
    assert (books().managed, books().pinned, charged()) == (1 << 36, 8 * MIB, 0)


@simulated()
def test_allocations_fall_and_reserved_ranges_rise():
    start()
    first, second = (cu.make("cuMemAlloc_v2", 4 * MIB) for _ in range(2))
    low, high = (cu.make("cuMemAddressReserve", 8 * MIB, 0, 0, 0) for _ in range(2))
    assert (first - second, high - low) == (4 * MIB, 8 * MIB)


@simulated(SIMGPU_LAG="2")
def test_an_event_completes_after_later_work_or_a_synchronisation():
    start()
    memory, event = cu.make("cuMemAlloc_v2", 4096), cu.make("cuEventCreate", 0)
    cu("cuEventRecord", event, 0)
    for _ in range(2):
        assert cu.status("cuEventQuery", event) == NOT_READY
        cu("cuMemsetD8Async", memory, 0, 1, 0)
    cu("cuEventQuery", event)
    for wait in [("cuEventSynchronize", event), ("cuStreamSynchronize", 0), ("cuCtxSynchronize",)]:
        cu("cuEventRecord", event, 0)
        cu(*wait)
        cu("cuEventQuery", event)
    cu("cuEventRecord", event, 0)
    assert [cu.status("cuEventQuery", event) for _ in range(1001)] == [NOT_READY] * 1000 + [0]


@simulated()
def test_a_pool_keeps_memory_up_to_its_threshold_and_outlives_its_destruction():
    start()
    pool = cu.make("cuMemPoolCreate", placement())
    cu("cuMemPoolSetAttribute", pool, 4, words(64 * MIB))
    cu("cuMemFreeAsync", cu.make("cuMemAllocFromPoolAsync", 100 * MIB, pool, 0), 0)
    assert charged() == 128
    cu("cuStreamSynchronize", 0)
    assert cu.ask("cuMemPoolGetAttribute", pool, 5) == 64 * MIB
    last = cu.make("cuMemAllocFromPoolAsync", 1, pool, 0)
    cu("cuMemPoolDestroy", pool)
    assert charged() == 64
    cu("cuMemFree_v2", last)
    assert charged() == 0


@simulated()
def test_virtual_memory_lives_while_mapped_though_its_handle_is_reused():
    start()
    base = cu.make("cuMemAddressReserve", 8 * MIB, 0, 0, 0)
    handles = set()
    for offset in [0, 4 * MIB]:
        handle = cu.make("cuMemCreate", 4 * MIB, placement(), 0)
        cu("cuMemMap", base + offset, 4 * MIB, 0, handle, 0)
        cu("cuMemRelease", handle)
        handles.add(handle)
    assert (len(handles), charged()) == (1, 8)
    retained = cu.make("cuMemRetainAllocationHandle", base + 5 * MIB)
    assert cu.status("cuMemUnmap", base, 2 * MIB) == INVALID_VALUE
    cu("cuMemUnmap", base, 8 * MIB)
    assert charged() == 4
    imported = cu.make(
        "cuMemImportFromShareableHandle", cu.make("cuMemExportToShareableHandle", retained, 1, 0), 1
    )
    multicast = cu.make("cuMulticastCreate", words(1, 4 * MIB, 0, 0))
    cu("cuMulticastBindMem_v2", multicast, 0, 0, retained, 0, 4 * MIB, 0)
    for handle in [retained, imported, multicast]:
        assert charged() == 4
        cu("cuMemRelease", handle)
    assert charged() == 0


@simulated()
def test_ending_a_context_spares_pool_and_virtual_memory():
    cu("cuInit", 0)
    context = cu.make("cuCtxCreate_v4", 0, 0, 0)
    cu.make("cuMemAlloc_v2", 10 * MIB)
    cu.make("cuMemHostAlloc", MIB, 0)
    four_floats = 0x20 | 4 << 32
    cu.make("cuMipmappedArrayCreate", words(512, 512, 0, four_floats, 0), 2)
    assert books().array == 5 * MIB
    cu.make("cuMemAllocAsync", MIB, 0)
    cu.make("cuMemCreate", 2 * MIB, placement(), 0)
    cu("cuCtxDestroy_v2", context)
    assert (books().charged, books().pinned) == (34 * MIB, 0)


@simulated()
def test_a_green_context_holds_the_primary_one():
    start()
    green = cu.make("cuGreenCtxCreate", 0, 0, 1)
    cu("cuDevicePrimaryCtxRelease_v2", 0)
    assert books().charged == CONTEXT
    cu("cuGreenCtxDestroy", green)
    assert books().charged == 0


@simulated()
def test_graph_memory_arrives_at_launch_and_stays_until_trimmed():
    start()
    stream = cu.make("cuStreamCreate", 1)
    cu("cuStreamBeginCapture_v2", stream, 0)
    cu("cuMemFreeAsync", cu.make("cuMemAllocAsync", 60 * MIB, stream), stream)
    kept = cu.make("cuMemAllocAsync", 10 * MIB, stream)
    graph = cu.ask("cuStreamEndCapture", stream)
    nodes, parameters = words(0, 0, 0), words(*[0] * 15)
    cu("cuGraphGetNodes", graph, nodes, words(3))
    assert [cu.ask("cuGraphNodeGetType", node) for node in nodes] == [10, 11, 10]
    cu("cuGraphMemAllocNodeGetParams", nodes[2], parameters)
    assert parameters[13:] == [10 * MIB, kept]

    once, auto_free = (cu.make("cuGraphInstantiateWithFlags", graph, flags) for flags in [0, 1])
    assert charged() == 0
    cu("cuGraphLaunch", once, stream)
    assert cu.status("cuGraphLaunch", once, stream) == INVALID_VALUE
    cu("cuGraphLaunch", auto_free, stream)
    assert books().graph == 10 * MIB
    cu("cuMemFree_v2", kept)
    assert cu.ask("cuDeviceGetGraphMemAttribute", 0, 2) == 64 * MIB
    cu("cuDeviceGraphMemTrim", 0)
    assert charged() == 0


@simulated()
def test_a_query_from_another_thread_spoils_a_global_capture_unless_relaxed():
    start()
    stream = cu.make("cuStreamCreate", 1)
    statuses = []

    def query(mode):
        start()
        cu("cuThreadExchangeStreamCaptureMode", words(mode))
        statuses.append(cu.status("cuMemGetInfo_v2", out(), out()))

    for mode in [2, 0]:
        cu("cuStreamBeginCapture_v2", stream, 0)
        thread = threading.Thread(target=query, args=[mode])
        thread.start()
        thread.join()
        statuses.append(cu.status("cuStreamEndCapture", stream, out()))
    assert statuses == [0, 0, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED]


@simulated(SIMGPU_MIB="500", SIMGPU_MODULE_MIB="40", SIMGPU_KERNEL_MIB="50")
def test_code_needs_room():
    start()
    module = cu.make("cuModuleLoadData", b"")
    first, second = (cu.make("cuModuleGetFunction", module, name) for name in [b"first", b"second"])
    statuses = [
        cu.status("cuLaunchKernel", kernel, *[1] * 6, 0, 0, 0, 0) for kernel in [first, first, second]
    ]
    assert statuses == [0, 0, OUT_OF_MEMORY]
    assert cu.status("cuModuleLoadData", out(), b"") == OUT_OF_MEMORY
    cu("cuModuleUnload", module)
    assert charged() == 0


@simulated()
def test_lookup_gives_the_exported_variant():
    def look_up(name, version, flags):
        address = out()
        cu("cuGetProcAddress_v2", name, address, version, flags, out())
        return address[0]

    for name, version, flags, export in [
        (b"cuCtxDestroy", 3020, 0, "cuCtxDestroy"),
        (b"cuMemAlloc", 13000, 2, "cuMemAlloc_v2"),
        (b"cuCtxCreate", 12040, 0, "cuCtxCreate_v3"),
        (b"cuCtxCreate", 12050, 0, "cuCtxCreate_v4"),
        (b"cuStreamBeginCapture", 12000, 2, "cuStreamBeginCapture_v2_ptsz"),
    ]:
        assert look_up(name, version, flags) == ctypes.cast(cu.raw[export], ctypes.c_void_p).value
    assert look_up(b"cuMemFreeAsync", 12000, 0) != look_up(b"cuMemFreeAsync", 12000, 2)
    assert look_up(b"cuMemAllocAsync", 11000, 0) == look_up(b"cuNothing", 12000, 0) == 0


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_uint8 * 64)]


@simulated()
def test_ipc_memory_is_borrowed_and_counts_its_opens():
    start()
    handle = IpcHandle()
    cu("cuIpcGetMemHandle", ctypes.byref(handle), cu.make("cuMemAlloc_v2", 8 * MIB))

    def borrow():
        first, second = (cu.make("cuIpcOpenMemHandle_v2", handle, 1) for _ in range(2))
        cu("cuIpcCloseMemHandle", first)
        assert (first, books().borrowed, books().charged) == (second, 8 * MIB, 0)
        cu("cuIpcCloseMemHandle", second)
        assert books().borrowed == 0

    in_child(borrow)


@simulated(SIMGPU_COUNT="3", CUDA_VISIBLE_DEVICES="GPU-51a00002,0,7,1")
def test_processes_share_a_card_and_a_dead_one_gives_it_back():
    def hog():
        start()
        cu.make("cuMemAlloc_v2", 10_000 * MIB)

    child = in_child(hog)
    start()
    assert cu.make("cuDeviceGetCount") == 2
    assert cu.status("cuMemAlloc_v2", out(), 10_000 * MIB) == OUT_OF_MEMORY

    nvml = Library("libnvidia-ml.so.1")
    nvml("nvmlInit_v2")
    count, rows = words(2), words(*[0] * 6)
    nvml("nvmlDeviceGetComputeRunningProcesses_v3", nvml.ask("nvmlDeviceGetHandleByIndex_v2", 2), count, rows)
    pids = [word & 0xFFFFFFFF for word in rows[0::3]]
    assert (pids, rows[1::3]) == ([child, os.getpid()], [10_400 * MIB, CONTEXT])

    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    cu.make("cuMemAlloc_v2", 10_000 * MIB)

"""Each family of driver calls, with the ledger held against the simulated driver's own books."""

import ctypes
import os
import random
import threading
import time

from harness import CARD, CONTEXT, GIB, MIB, outside_bytes, own_report, row_bytes, traced
from sim_harness import Library, books, cu, out, placement, start, words

runtime = Library("libcudart.so.12")
RELEASE_THRESHOLD = 4


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 64)]


def check_against_books(index=0):
    """Asserts that the report says what the driver's books say, and returns that moment."""
    (device,) = (each for each in own_report("--details")["devices"] if each["index"] == index)
    now, truth = device["moments"]["end"], books(index)

    def live(*kinds):
        return sum(each["bytes"] for each in now["allocations"] if each["memory"] in kinds)

    assert (live("device"), live("pool"), live("physical")) == (truth.plain, truth.pool, truth.vmm)
    assert (live("array"), live("graph"), live("managed")) == (truth.array, truth.graph, truth.managed)
    assert live("pinned", "registered") == truth.pinned
    assert device["driver"]["live_bytes"] == truth.plain + truth.pool + truth.vmm + truth.array + truth.graph
    kept = truth.pool_reserved - truth.pool + truth.graph_reserved - truth.graph
    assert row_bytes(now, "pool-reserve") == kept
    if not truth.array:
        explained = sum(row_bytes(now, kind) for kind in ("driver", "pool-reserve", "rounding"))
        assert explained == truth.charged - truth.context - truth.code
    return now


def mapped(size, address=None, properties=None):
    handle = cu.make("cuMemCreate", size, properties or placement(), 0)
    address = address or cu.make("cuMemAddressReserve", size, 0, 0, 0)
    cu("cuMemMap", address, size, 0, handle, 0)
    return address, handle


@traced()
def test_plain_pitched_managed_and_pinned_memory():
    start()
    pointers = [cu.make("cuMemAlloc_v2", size) for size in (1000, 2000, 3 * MIB + 1)]
    pointers.append(cu.make("cuMemAllocPitch_v2", out(), 1000, 3000, 4))
    pointers.append(cu.make("cuMemAllocManaged", 40 * GIB, 1))
    pinned = [cu.make("cuMemAllocHost_v2", MIB), cu.make("cuMemHostAlloc", 2 * MIB, 0)]
    own = ctypes.create_string_buffer(MIB)
    cu("cuMemHostRegister_v2", own, MIB, 0)
    now = check_against_books()
    assert {row["memory"] for row in now["apart"]} == {"managed", "pinned", "registered"}
    assert row_bytes(now, "rounding") > 0 and outside_bytes(now) == CONTEXT
    for pointer in pointers:
        cu("cuMemFree_v2", pointer)
    for pointer in pinned:
        cu("cuMemFreeHost", pointer)
    cu("cuMemHostUnregister", own)
    now = check_against_books()
    assert now["apart"] == [] and row_bytes(now, "free") == CARD - CONTEXT


@traced()
def test_a_pool_counts_by_what_it_reserves():
    start()
    pool = cu.make("cuMemPoolCreate", placement())
    cu("cuMemPoolSetAttribute", pool, RELEASE_THRESHOLD, words(GIB))
    kept = cu.make("cuMemAllocFromPoolAsync", 100 * MIB, pool, 0)
    given_back = cu.make("cuMemAllocAsync_ptsz", 50 * MIB, 0)
    check_against_books()
    cu("cuMemFreeAsync", kept, 0)
    cu("cuMemFree_v2", given_back)
    assert row_bytes(check_against_books(), "pool-reserve") == 192 * MIB
    cu("cuStreamSynchronize", 0)
    assert row_bytes(check_against_books(), "pool-reserve") == 128 * MIB
    cu("cuMemPoolTrimTo", pool, 0)
    assert row_bytes(check_against_books(), "pool-reserve") == 0

    survivor = cu.make("cuMemAllocFromPoolAsync", 32 * MIB, pool, 0)
    cu("cuMemPoolDestroy", pool)
    assert check_against_books()["in_use_bytes"] == 32 * MIB
    cu("cuMemFreeAsync", survivor, 0)
    cu.make("cuMemAllocFromPoolAsync", MIB, cu.make("cuMemPoolCreate", placement(on_host=True)), 0)
    assert [row["memory"] for row in own_report()["devices"][0]["moments"]["end"]["apart"]] == ["pinned"]


@traced(SIMGPU_COUNT=2)
def test_the_device_comes_from_the_stream_or_the_properties_and_not_the_context():
    start(1)
    stream = cu.make("cuStreamCreate", 0)
    start(0)
    cu.make("cuMemAllocAsync", 8 * MIB, stream)
    on_second = placement()
    on_second[3] = 1
    cu("cuCtxSetCurrent", 0)
    cu.make("cuMemCreate", 2 * MIB, on_second, 0)
    assert (check_against_books(0)["in_use_bytes"], check_against_books(1)["in_use_bytes"]) == (0, 10 * MIB)
    assert len({device["uuid"] for device in own_report()["devices"]}) == 2


@traced()
def test_physical_memory_lives_until_its_last_handle_and_mapping():
    start()
    base = cu.make("cuMemAddressReserve", 6 * MIB, 0, 0, 0)
    _, first = mapped(2 * MIB, base)
    cu("cuMemRelease", first)
    _, second = mapped(4 * MIB, base + 2 * MIB)
    assert first == second, "the test needs a reused handle value"
    cu("cuMemRelease", second)
    assert check_against_books()["in_use_bytes"] == 6 * MIB
    retained = cu.make("cuMemRetainAllocationHandle", base + 3 * MIB)
    cu("cuMemUnmap", base, 6 * MIB)
    assert check_against_books()["in_use_bytes"] == 4 * MIB
    cu("cuMemRelease", retained)
    assert check_against_books()["in_use_bytes"] == 0
    mapped(2 * MIB, properties=placement(on_host=True))
    assert check_against_books()["in_use_bytes"] == 0


@traced()
def test_imported_and_multicast_handles_are_borrowed():
    start()
    shareable = placement()
    shareable[1] = 1
    handle = cu.make("cuMemCreate", 2 * MIB, shareable, 0)
    imported = cu.make(
        "cuMemImportFromShareableHandle", cu.make("cuMemExportToShareableHandle", handle, 1, 0), 1
    )
    multicast = cu.make("cuMulticastCreate", words(1, 2 * MIB, 0, 0))
    now = check_against_books()
    assert now["in_use_bytes"] == 2 * MIB and sum(row["count"] for row in now["apart"]) == 2
    cu("cuMemRelease", imported)
    cu("cuMulticastAddDevice", multicast, 0)
    cu("cuMulticastBindMem", multicast, 0, handle, 0, 2 * MIB, 0)
    cu("cuMemRelease", handle)
    assert check_against_books()["in_use_bytes"] == 2 * MIB
    cu("cuMulticastUnbind", multicast, 0, 0, 2 * MIB)
    assert check_against_books()["in_use_bytes"] == 0
    cu("cuMemRelease", multicast)
    assert check_against_books()["apart"] == []


@traced()
def test_ipc_memory_is_borrowed_until_its_last_close():
    start()
    handle = IpcHandle()
    cu("cuIpcGetMemHandle", ctypes.byref(handle), cu.make("cuMemAlloc_v2", 64 * MIB))
    if os.fork() == 0:
        status = 1
        try:
            pointer = cu.make("cuIpcOpenMemHandle_v2", handle, 1)
            assert runtime.make("cudaIpcOpenMemHandle", handle, 1) == pointer
            cu("cuIpcCloseMemHandle", pointer)
            now = check_against_books()
            assert now["in_use_bytes"] == 0
            assert [(row["memory"], row["bytes"]) for row in now["apart"]] == [("borrowed", 64 * MIB)]
            runtime("cudaIpcCloseMemHandle", pointer)
            status = len(check_against_books()["apart"])
        finally:
            os._exit(status)
    assert os.wait()[1] == 0
    assert check_against_books()["in_use_bytes"] == 64 * MIB


@traced()
def test_arrays_are_estimated_from_their_shapes():
    start()
    float4 = 4 << 32 | 0x20
    flat = cu.make("cuArrayCreate_v2", words(512, 256, float4))
    solid = cu.make("cuArray3DCreate_v2", words(64, 64, 64, float4, 0))
    pyramid = cu.make("cuMipmappedArrayCreate", words(256, 256, 0, float4, 0), 3)
    sparse = cu.make("cuArray3DCreate_v2", words(512, 512, 0, float4, 0x40))
    assert check_against_books()["in_use_bytes"] == 16 * (512 * 256 + 64**3 + 256**2 + 128**2 + 64**2)
    assert "estimated" in own_report()["notes"][0]
    cu("cuArrayDestroy", flat)
    cu("cuArrayDestroy", solid)
    cu("cuMipmappedArrayDestroy", pyramid)

    handle = cu.make("cuMemCreate", 2 * MIB, placement(), 0)
    cu("cuMemMapArrayAsync", words(0, sparse, 0, 0, 0, 64 << 32, 1 << 32 | 64, 1, handle, 0, 1, 0), 1, 0)
    cu("cuMemRelease", handle)
    assert check_against_books()["in_use_bytes"] == 2 * MIB
    cu("cuArrayDestroy", sparse)
    assert check_against_books()["in_use_bytes"] == 0


def allocation_node(graph, size):
    parameters = words(1, 1, *[0] * 11, size, 0)
    return cu.make("cuGraphAddMemAllocNode", graph, 0, 0, parameters), parameters[14]


@traced()
def test_graph_memory_arrives_at_launch_and_is_kept_until_trimmed():
    start()
    graph = cu.make("cuGraphCreate", 0)
    _, kept = allocation_node(graph, 40 * MIB)
    node, temporary = allocation_node(graph, 10 * MIB)
    cu.make("cuGraphAddMemFreeNode", graph, words(node), 1, temporary)
    auto_free = 1
    executable = cu.make("cuGraphInstantiateWithFlags", graph, auto_free)
    assert check_against_books()["in_use_bytes"] == 0
    for _ in range(2):
        cu("cuGraphLaunch", executable, 0)
        assert check_against_books()["in_use_bytes"] == 40 * MIB
    cu("cuMemFree_v2", kept)
    assert row_bytes(check_against_books(), "pool-reserve") >= 40 * MIB
    cu("cuDeviceGraphMemTrim", 0)
    assert row_bytes(check_against_books(), "free") == CARD - CONTEXT


@traced()
def test_no_query_spoils_a_capture_whatever_other_threads_do():
    start()
    stream, other = cu.make("cuStreamCreate", 1), cu.make("cuStreamCreate", 1)
    cu.make("cuMemAllocAsync", MIB, other)
    time.sleep(0.1)
    cu("cuStreamBeginCapture_v2", stream, 0)
    captured = cu.make("cuMemAllocAsync", 8 * MIB, stream)
    cu("cuMemFreeAsync", cu.make("cuMemAllocAsync", 4 * MIB, stream), stream)
    statuses = []

    def elsewhere():
        start()
        statuses.append(cu.status("cuMemCreate", out(), 2 * MIB, placement(), 0))
        statuses.append(cu.status("cuMemCreate", out(), 20 * GIB, placement(), 0))

    thread = threading.Thread(target=elsewhere)
    thread.start()
    thread.join()
    graph = cu.ask("cuStreamEndCapture", stream)
    assert statuses == [0, 2] and own_report()["oom"]["free_bytes"] is None
    assert check_against_books()["in_use_bytes"] == 3 * MIB
    cu("cuGraphLaunch", cu.make("cuGraphInstantiateWithFlags", graph, 0), stream)
    assert check_against_books()["in_use_bytes"] == 11 * MIB
    cu("cuMemFreeAsync", captured, stream)
    assert cu.status("cuMemAlloc_v2", out(), 20 * GIB) == 2
    assert own_report()["oom"]["free_bytes"] == CARD - books().charged


@traced()
def test_queries_resume_after_a_capture_that_the_program_spoiled_or_abandoned():
    start()
    stream = cu.make("cuStreamCreate", 1)
    cu("cuStreamBeginCapture_v2", stream, 0)
    assert cu.status("cuMemGetInfo_v2", out(), out()) != 0
    assert cu.status("cuStreamEndCapture", stream, out()) != 0
    relaxed = 2
    cu("cuStreamBeginCapture_v2", stream, relaxed)
    cu("cuStreamDestroy_v2", stream)
    assert cu.status("cuMemAlloc_v2", out(), 20 * GIB) == 2
    assert own_report()["oom"]["free_bytes"] == CARD - CONTEXT


@traced(SIMGPU_COUNT=2)
def test_the_end_of_a_context_frees_its_memory_and_spares_pools_and_handles():
    cu("cuInit", 0)
    for variant, arguments in ("_v2", [0]), ("_v3", [0, 0, 0]), ("_v4", [0, 0]):
        context = cu.make(f"cuCtxCreate{variant}", *arguments, 1)
        cu.make("cuMemAlloc_v2", 4 * MIB)
        cu.make("cuMemHostAlloc", MIB, 0)
        cu.make("cuMemAllocAsync", 32 * MIB, 0)
        mapped(2 * MIB)
        check_against_books(1)
        cu("cuCtxDestroy_v2", context)
        assert "context" not in [each["memory"] for each in check_against_books(1)["allocations"]]

    start(0)
    start(0)
    cu.make("cuMemAlloc_v2", 4 * MIB)
    cu("cuDevicePrimaryCtxRelease", 0)
    assert check_against_books()["in_use_bytes"] == 10 * MIB
    cu("cuDevicePrimaryCtxRelease_v2", 0)
    assert check_against_books()["in_use_bytes"] == 6 * MIB
    runtime.make("cudaMalloc", 4 * MIB)
    runtime("cudaDeviceReset")
    assert check_against_books()["in_use_bytes"] == 6 * MIB


@traced()
def test_a_refused_free_frees_nothing():
    start()
    pointer = cu.make("cuMemAlloc_v2", 4 * MIB)
    address, _ = mapped(4 * MIB)
    assert cu.status("cuMemUnmap", address, 2 * MIB) != 0
    stream = cu.make("cuStreamCreate", 1)
    cu("cuStreamBeginCapture_v2", stream, 0)
    assert cu.status("cuMemFree_v2", pointer) != 0
    cu.status("cuStreamEndCapture", stream, out())
    assert [each["memory"] for each in check_against_books()["allocations"]] == [
        "context",
        "device",
        "physical",
        "mapping",
    ]
    assert own_report()["devices"][0]["driver"]["allocations"] == 2
    cu("cuMemFree_v2", pointer)
    assert check_against_books()["in_use_bytes"] == 4 * MIB


@traced(SIMGPU_MODULE_MIB=300, SIMGPU_KERNEL_MIB=200, SIMGPU_PINNED_MIB=1)
def test_failed_calls_are_recorded_in_order_with_the_free_memory():
    start()
    function = cu.make("cuModuleGetFunction", cu.make("cuModuleLoadData", b"code"), b"kernel")
    cu.make("cuMemAlloc_v2", CARD - CONTEXT - 400 * MIB)
    assert cu.status("cuMemAlloc_v2", out(), GIB) == 2
    assert cu.status("cuModuleLoadData", out(), b"code") == 2
    assert cu.status("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0) == 2
    assert cu.status("cuCtxCreate_v2", out(), 0, 0) == 2
    assert cu.status("cuMemHostAlloc", out(), 2 * MIB, 0) == 2
    assert cu.status("cuMemCreate", out(), 2 * MIB, 0, 0) == 1
    process = own_report()
    assert [
        (call["api"], call["requested_bytes"], call["out_of_memory"]) for call in process["failed_calls"]
    ] == [
        ("cuMemAlloc", GIB, True),
        ("cuModuleLoadData", None, True),
        ("cuLaunchKernel", None, True),
        ("cuCtxCreate", None, True),
        ("cuMemHostAlloc", 2 * MIB, False),
        ("cuMemCreate", 2 * MIB, False),
    ]
    assert {call["free_bytes"] for call in process["failed_calls"]} == {100 * MIB}
    assert outside_bytes(process["devices"][0]["moments"]["oom"]) == CONTEXT + 300 * MIB


@traced(SIMGPU_COUNT=0)
def test_a_failed_initialisation_is_recorded():
    assert runtime.status("cudaGetDeviceCount", out()) == 100
    calls = [(call["api"], call["code"], call["free_bytes"]) for call in own_report()["failed_calls"]]
    assert calls == [("cuInit", 100, None), ("cudaGetDeviceCount", 100, None)]


@traced(SIMGPU_DRIVER_VERSION=12020)
def test_a_driver_that_is_too_old_is_recorded():
    assert Library("libcudart.so.13").status("cudaMalloc", out(), MIB) == 35
    process = own_report()
    assert [(call["api"], call["code"]) for call in process["failed_calls"]] == [("cudaMalloc", 35)]
    assert process["driver_version"] == "12.2"


@traced()
def test_runtime_calls_count_once_under_their_own_names():
    class Extent(ctypes.Structure):
        _fields_ = [(axis, ctypes.c_size_t) for axis in "whd"]

    float1 = (ctypes.c_int * 5)(32, 0, 0, 0, 2)
    pointer = runtime.make("cudaMalloc", MIB)
    runtime.make("cudaMallocPitch", out(), 1000, 10)
    runtime("cudaMalloc3D", words(0, 0, 0, 0), Extent(512, 4, 4))
    runtime.make("cudaMallocManaged", MIB, 1)
    runtime.make("cudaMallocHost", MIB)
    runtime.make("cudaMallocAsync_ptsz", MIB, 0)
    runtime.make("cudaMallocArray", float1, 64, 64, 0)
    runtime.make("cudaMalloc3DArray", float1, Extent(16, 16, 16), 0)
    names = "Malloc MallocPitch Malloc3D MallocManaged MallocHost MallocAsync MallocArray Malloc3DArray"
    assert [each["api"] for each in check_against_books()["allocations"][1:]] == [
        f"cuda{name}" for name in names.split()
    ]
    runtime("cudaFree", pointer)
    runtime("cudaFree", 0)
    assert runtime.status("cudaMalloc", out(), 20 * GIB) == 2
    assert [call["api"] for call in own_report()["failed_calls"]] == ["cudaMalloc"]
    check_against_books()


@traced(VRAMWHY_MAX_SIZE="1MiB")
def test_random_calls_from_four_threads_keep_to_the_books():
    def work(seed):
        start()
        choose, undo = random.Random(seed), []
        for _ in range(3000):
            size = choose.choice([512, 70_000, MIB, 2 * MIB, 5 * MIB + 3])
            if undo and choose.random() < 0.49:
                cu(*undo.pop(choose.randrange(len(undo))))
            elif size == 2 * MIB:
                address, handle = mapped(size)
                undo += [("cuMemUnmap", address, size), ("cuMemRelease", handle)]
            elif choose.random() < 0.5:
                undo.append(("cuMemFree_v2", cu.make("cuMemAlloc_v2", size)))
            else:
                undo.append(("cuMemFreeAsync", cu.make("cuMemAllocAsync", size, 0), 0))
        finished.append(seed)

    finished = []
    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    start()
    cu("cuCtxSynchronize")
    assert len(finished) == 4 and check_against_books()["in_use_bytes"] > 0


@traced()
def test_a_hook_that_holds_the_gil_does_not_wait_for_a_thread_that_lists_libraries():
    start()
    holding_gil = ctypes.PyDLL("libcuda.so.1")
    inside, done = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def visit():
        inside.set()
        return done.wait()

    lister = threading.Thread(target=ctypes.CDLL(None).dl_iterate_phdr, args=[visit, None])
    for turn in range(2):
        if turn:
            lister.start()
            inside.wait()
        assert holding_gil.cuMemAlloc_v2(out(), ctypes.c_size_t(MIB)) == 0
    done.set()
    lister.join()
    assert check_against_books()["in_use_bytes"] == 2 * MIB

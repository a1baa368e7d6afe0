"""Makes a seeded series of driver calls of every kind, and prints each one's status.

Usage: random_calls.py SEED MOVES. Handles are often stale or of the wrong kind, and the cards are
small, so many calls fail. Under the shim, the recording is held against the driver's books as it goes.
"""

import collections
import ctypes
import os
import random
import sys

from harness import GIB, MIB, own_report, row_bytes
from sim_harness import books, cu, out, placement, words

DEVICES = 0, 1
PAGE, TIB = 2 * MIB, 1 << 40
MOVES_BETWEEN_CHECKS = 100
FLOAT4, SPARSE = 4 << 32 | 0x20, 0x40
MANAGED, RELEASE_THRESHOLD, RESERVED, USED = 2, 4, 5, 7

choose = random.Random(int(sys.argv[1]))
held = collections.defaultdict(list)
peaks = dict.fromkeys(DEVICES, 0)
pool_devices, array_regions, capturing, moves = {}, collections.Counter(), [], []
host_memory = ctypes.create_string_buffer(16 << 12)


class IpcHandle(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 8)]


def on_card(truth):
    return truth.plain + truth.pool + truth.vmm + truth.array + truth.graph


def call(name, *arguments):
    status = cu.status(name, *arguments)
    print(name, status)
    for device in DEVICES:
        peaks[device] = max(peaks[device], on_card(books(device)))
    return status == 0


def make(kind, name, *arguments):
    result = out()
    if not call(name, result, *arguments):
        return None
    held[kind].append(result[0])
    return result[0]


def pick(kind):
    """A handle of `kind`, usually a recent one. It may be stale."""
    if choose.random() < 0.05:
        kind = choose.choice(["pointer", "pinned", "imported", "handle", "array", "pool"])
    return choose.choice(held[kind][-8:] or [0xBAD000])


def end(kind, name, *arguments):
    """Destroys a handle. One in ten is remembered afterwards, so that stale handles get used."""
    value = pick(kind)
    ended = call(name, value, *arguments)
    if value in held[kind] and choose.random() < (0.9 if ended else 0.3):
        held[kind].remove(value)
    return value if ended else None


def one(names):
    return choose.choice(names.split())


def size():
    return choose.choice([0, 1, 512, 70_000, MIB, PAGE, PAGE, 5 * MIB + 3, 40 * MIB, 300 * MIB, 3 * GIB])


def device():
    return choose.choice([0, 0, 0, 1, 1, 1, 7])


def stream():
    return choose.choice([0, 2, *held["stream"][-3:], *capturing * 3])


def properties(on_device):
    """For a device, or for the host if there is none."""
    result = placement(on_host=on_device is None)
    result[3] = on_device or 0
    return result


def foreign(size):
    """What another process would have exported, in the simulated driver's encoding."""
    return words(1, choose.randrange(3), size, 0, 0, 0, 0, 0)


def move(weight):
    return lambda function: moves.extend([function] * weight)


@move(6)
def allocate():
    name, *arguments = choose.choice(
        [
            ["cuMemAlloc_v2", size()],
            ["cuMemAlloc_v2", size()],
            ["cuMemAllocPitch_v2", out(), 1000, size() // 1000, 4],
            ["cuMemAllocManaged", size(), 1],
        ]
    )
    make("pointer", name, *arguments)


@move(10)
def free():
    if choose.random() < 0.5:
        end("pointer", "cuMemFree_v2")
    else:
        end("pointer", one("cuMemFreeAsync cuMemFreeAsync_ptsz"), stream())


@move(3)
def pin():
    if choose.random() < 0.5:
        make("pinned", one("cuMemAllocHost_v2 cuMemHostAlloc"), size(), 0)
    else:
        end("pinned", one("cuMemFreeHost cuMemFreeHost cuMemHostUnregister"))


@move(2)
def register():
    address = ctypes.addressof(host_memory) + (choose.randrange(4) << 12)
    name = one("cuMemHostRegister cuMemHostRegister_v2 cuMemHostUnregister cuMemHostUnregister cuMemFreeHost")
    call(name, address, choose.choice([1, 2]) << 12, 0)


@move(6)
def allocate_from_a_pool():
    suffix = choose.choice(["", "_ptsz"])
    if choose.random() < 0.5:
        make("pointer", f"cuMemAllocAsync{suffix}", size(), stream())
    else:
        make("pointer", f"cuMemAllocFromPoolAsync{suffix}", size(), pick("pool"), stream())


@move(1)
def create_a_pool():
    where, allocation_type = choose.choice([device(), device(), None]), choose.choice([1, 1, 1, MANAGED])
    wanted = properties(where)
    wanted[0] = allocation_type
    if (pool := make("pool", "cuMemPoolCreate", wanted)) and allocation_type != MANAGED:
        pool_devices[pool] = where


@move(4)
def manage_pools():
    name, *arguments = choose.choice(
        [
            ["cuMemPoolTrimTo", pick("pool"), size()],
            ["cuMemPoolSetAttribute", pick("pool"), RELEASE_THRESHOLD, words(size())],
            ["cuDeviceSetMemPool", device(), pick("pool")],
            ["cuStreamSynchronize", stream()],
            ["cuCtxSynchronize"],
            ["cuDeviceGraphMemTrim", device()],
            ["cuMemPoolDestroy"],
        ]
    )
    if name == "cuMemPoolDestroy":
        pool_devices.pop(end("pool", name), None)
    else:
        call(name, *arguments)


@move(3)
def create_physical_memory():
    make(
        "handle",
        "cuMemCreate",
        choose.choice([PAGE, 2 * PAGE, size()]),
        properties(choose.choice([0, 1, None])),
        0,
    )


@move(4)
def release_a_handle():
    end("handle", "cuMemRelease")


@move(8)
def map_or_unmap():
    address, length = held["range"][0] + PAGE * choose.randrange(8), PAGE * choose.choice([1, 1, 2, 5])
    action = choose.random()
    if action < 0.45:
        call("cuMemMap", address, min(length, PAGE * choose.choice([1, 1, 2])), 0, pick("handle"), 0)
    elif action < 0.6:
        make("handle", "cuMemRetainAllocationHandle", address + 100)
    elif action < 0.95:
        call("cuMemUnmap", address, length)
    elif call("cuMemAddressFree", held["range"][0], 16 * PAGE):
        held["range"].clear()
        make("range", "cuMemAddressReserve", 16 * PAGE, 0, 0, 0)


@move(2)
def multicast():
    """The simulated driver unbinds by offset alone, so all of it is on one device."""
    action = choose.random()
    if action < 0.15 or not held["multicast"]:
        make("multicast", "cuMulticastCreate", words(1, GIB, 0, 0))
    elif action < 0.6:
        if handle := make("handle", "cuMemCreate", PAGE, properties(0), 0):
            held["offset"].append(len(held["offset"]) * PAGE)
            call("cuMulticastBindMem", held["multicast"][-1], held["offset"][-1], handle, 0, PAGE, 0)
    elif action < 0.9:
        offset = choose.choice(held["offset"][-4:] or [0])
        call("cuMulticastUnbind", held["multicast"][-1], 0, offset, PAGE * choose.choice([1, 3]))
    else:
        call("cuMemRelease", held["multicast"].pop())


@move(3)
def borrow():
    action = choose.random()
    # An import's size must be asked for, and a capture forbids that.
    if action < 0.5 or capturing:
        end("imported", one("cuIpcCloseMemHandle cuIpcCloseMemHandle cuMemFree_v2"))
    elif action < 0.7:
        make("imported", one("cuIpcOpenMemHandle cuIpcOpenMemHandle_v2"), IpcHandle(foreign(PAGE)), 1)
    elif action < 0.8:
        make("pointer", "cuMemPoolImportPointer", pick("pool"), foreign(PAGE))
    elif action < 0.9:
        make("pointer", "cuExternalMemoryGetMappedBuffer", held["external"][0], words(0, size()))
    else:
        # The driver does not tell an imported handle's size, so these are made easy to count in its books.
        with open(os.memfd_create("exported"), "wb", buffering=0) as descriptor:
            descriptor.write(bytes(foreign(TIB)))
            make("handle", "cuMemImportFromShareableHandle", descriptor.fileno(), 1)


@move(4)
def arrays():
    width, flags = choose.choice([0, 64, 500, 100_000]), choose.choice([0, 0, SPARSE])
    name, *arguments = choose.choice(
        [
            ["cuArrayCreate_v2", words(width, 300, FLOAT4)],
            ["cuArray3DCreate_v2", words(width, 30, 10, FLOAT4, flags)],
            ["cuMipmappedArrayCreate", words(width, 256, 0, FLOAT4, flags), choose.randrange(12)],
        ]
    )
    if choose.random() < 0.45:
        make("array", name, *arguments)
    else:
        end("array", one("cuArrayDestroy cuMipmappedArrayDestroy"))


@move(1)
def back_an_array():
    """The simulated driver unmaps a whole array at once, so every region is named then."""
    array, map_, unmap = pick("array"), 1, 2

    def request(region, operation, handle):
        return [0, array, 0, region, 0, 64 << 32, 1 << 32 | 64, operation, handle, 0, 1, 0]

    array_regions[array] += 1
    if choose.random() < 0.7:
        call("cuMemMapArrayAsync", words(*request(array_regions[array], map_, pick("handle"))), 1, 2)
    else:
        requests = [word for region in range(array_regions[array]) for word in request(region, unmap, 0)]
        call("cuMemMapArrayAsync_ptsz", words(*requests), array_regions[array], 0)


@move(2)
def build_a_graph():
    graph = cu.make("cuGraphCreate", 0)
    for _ in range(choose.randrange(4)):
        allocation = words(1, device() << 32 | 1, *[0] * 11, size(), 0)
        any_node = words(10, 0, *allocation)
        if choose.random() < 0.3:
            call("cuGraphAddMemFreeNode", out(), graph, 0, 0, pick(one("pointer node node")))
        elif choose.random() < 0.5 and call("cuGraphAddMemAllocNode", out(), graph, 0, 0, allocation):
            declared(allocation[-1])
        elif call("cuGraphAddNode_v2", out(), graph, 0, 0, 0, any_node):
            declared(any_node[-1])
    instantiate(graph)


def declared(address):
    held["pointer"].append(address)
    held["node"].append(address)


def instantiate(graph):
    auto_free = choose.randrange(2)
    make("executable", "cuGraphInstantiateWithFlags", graph, auto_free)
    call("cuGraphDestroy", graph)


@move(4)
def use_a_graph():
    if choose.random() < 0.2:
        end("executable", "cuGraphExecDestroy")
    else:
        call(one("cuGraphLaunch cuGraphLaunch_ptsz cuGraphUpload"), pick("executable"), stream())


@move(2)
def capture():
    if capturing:
        graph = out()
        if call("cuStreamEndCapture", capturing.pop(), graph):
            instantiate(graph[0])
    elif choose.random() < 0.3 and (fresh := make("stream", "cuStreamCreate", 1)):
        if call("cuStreamBeginCapture_v2", fresh, choose.choice([0, 1, 2, 2])):
            capturing.append(fresh)


@move(3)
def switch_context():
    if choose.random() < 0.5:
        make("context", "cuDevicePrimaryCtxRetain", device())
        held["context"][:] = dict.fromkeys(reversed(held["context"]))
    call("cuCtxSetCurrent", choose.choice(held["context"][:4] or [0]))


@move(2)
def manage_contexts():
    # The simulated driver never ends the capture of a context that has gone.
    action = 1 if capturing else choose.random()
    if action < 0.2:
        variant, *options = choose.choice([["_v2", 0], ["_v3", 0, 0, 0], ["_v4", 0, 0]])
        if context := make("created", f"cuCtxCreate{variant}", *options, device()):
            cu("cuCtxPopCurrent_v2", out())
            cu("cuCtxSetCurrent", context)
    elif action < 0.3:
        make("created", "cuCtxAttach", 0)
    elif action < 0.6:
        end("created", one("cuCtxDestroy cuCtxDestroy_v2 cuCtxDetach"))
    elif action < 0.85:
        names = "cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2"
        call(one(names), device())
    elif action < 0.92:
        if green := make("green", "cuGreenCtxCreate", 0, device(), 0):
            cu("cuCtxSetCurrent", green)
    elif not capturing:
        end("green", "cuGreenCtxDestroy")


def idle_in(pool):
    reserved, used = (cu.ask("cuMemPoolGetAttribute", pool, attribute) for attribute in (RESERVED, USED))
    return reserved - used


def check(number):
    # The report lists memory that is on no device under every device.
    everything = collections.Counter()
    for report in (each for each in own_report("--details")["devices"] if each["index"] in DEVICES):
        index, now = report["index"], report["moments"]["end"]
        truth, live = books(index), collections.Counter()
        for each in now["allocations"]:
            live[each["memory"]] += each["bytes"]
        ours = [live[memory] for memory in ("device", "pool", "physical", "array", "graph")]
        theirs = [truth.plain, truth.pool, truth.vmm, truth.array, truth.graph]
        assert ours == theirs, f"move {number}, device {index}: {ours} against {theirs}"
        assert (report["driver"]["live_bytes"], report["driver"]["peak_bytes"]) == (sum(ours), peaks[index])
        contexts = sum(each["memory"] == "context" for each in now["allocations"])
        assert contexts * int(os.environ["SIMGPU_CONTEXT_MIB"]) * MIB == truth.context
        assert live["borrowed"] == truth.borrowed % TIB
        if not capturing:
            # A destroyed pool cannot be asked what it still keeps.
            idle = sum(idle_in(pool) for pool, where in pool_devices.items() if where == index)
            assert row_bytes(now, "pool-reserve") == idle + truth.graph_reserved - truth.graph
        keys = "memory", "api", "bytes", "address", "born_seconds"
        everything |= collections.Counter(tuple(map(each.get, keys)) for each in now["allocations"])

    def total(*kinds):
        return sum(size for memory, _, size, *_ in everything.elements() if memory in kinds)

    assert total("pinned", "registered") == books().pinned
    assert total("managed") == sum(books(index).managed for index in DEVICES)
    imports = sum(api == "cuMemImportFromShareableHandle" for _, api, *_ in everything.elements())
    assert imports == books().borrowed // TIB


cu("cuInit", 0)
for index in DEVICES:
    cu("cuCtxSetCurrent", make("context", "cuDevicePrimaryCtxRetain", index))
    make("stream", "cuStreamCreate", 1)
    pool_devices[make("pool", "cuDeviceGetDefaultMemPool", index)] = index
make("range", "cuMemAddressReserve", 16 * PAGE, 0, 0, 0)
make("external", "cuImportExternalMemory", 1)
for number in range(1, int(sys.argv[2]) + 1):
    choose.choice(moves)()
    if number % MOVES_BETWEEN_CHECKS == 0 and os.environ.get("LD_PRELOAD"):
        check(number)

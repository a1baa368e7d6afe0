"""PyTorch's less usual paths, checked from inside the traced process."""

from harness import CARD, MIB, own_report, row_bytes, traced


@traced("torch-2.11")
def test_retries_graphs_and_the_profiler():
    import torch

    def allocate(share):
        return torch.empty(int(share * CARD), dtype=torch.uint8, device="cuda")

    allocate(0.6)
    allocate(0.7)
    process = own_report()
    assert process["oom"] is None and [call["allocator_attempt"] for call in process["failed_calls"]] == [
        True
    ]

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch.empty(64 * MIB, device="cuda")[:1024].clone()
    graph.replay()
    end = own_report()["devices"][0]["moments"]["end"]
    assert row_bytes(end, "graph-pools") == 258 * MIB - result.nbytes
    assert end["cache"]["largest_hole_bytes"] < 2 * MIB

    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        kept = torch.empty(MIB, device="cuda")
    assert kept.nbytes in [event.device_memory_usage for event in profile.events()]
    assert own_report()["devices"][0]["tensors"]["live_bytes"] == torch.cuda.memory_allocated()


@traced("torch-2.11", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_an_allocator_that_reports_no_tensors_still_gets_the_driver_layer():
    import torch

    kept = torch.empty(10 * MIB, device="cuda")
    try:
        torch.empty(CARD, device="cuda")
    except torch.cuda.OutOfMemoryError:
        process = own_report()
    row = process["devices"][0]["moments"]["oom"]["rows"][0]
    assert (row["api"], row["bytes"], row["library"]) == ("cudaMallocAsync", kept.nbytes, "PyTorch")
    assert row["site"]["source"].startswith("kept = ") and process["oom"]["requested_bytes"] == 4 * CARD
    assert "tensors were not seen" in process["notes"][0] and "cudaMallocAsync" in process["notes"][0]

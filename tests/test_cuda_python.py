"""NVIDIA's own Python bindings, as a client that we did not write."""

from harness import MIB, own_report, traced


def use_cuda_python():
    from cuda.bindings import driver

    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    driver.cuMemFree(driver.cuMemAlloc(8 * MIB)[1])
    driver.cuMemAlloc(4 * MIB)
    driver.cuMemAllocAsync(2 * MIB, 0)
    (device,) = own_report()["devices"]
    assert device["driver"] == {"live_bytes": 6 * MIB, "peak_bytes": 8 * MIB, "allocations": 3}
    rows = [
        (row["api"], row["library"], row["site"]["source"]) for row in device["moments"]["end"]["rows"][:2]
    ]
    assert rows == [
        ("cuMemAlloc", "cuda-python", "driver.cuMemAlloc(4 * MIB)"),
        ("cuMemAllocAsync", "cuda-python", "driver.cuMemAllocAsync(2 * MIB, 0)"),
    ]


@traced("cuda-python")
def test_cuda_python():
    use_cuda_python()


@traced("cuda-python", CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1)
def test_cuda_python_with_per_thread_streams():
    use_cuda_python()

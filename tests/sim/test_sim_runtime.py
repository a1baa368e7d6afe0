"""The stand-in runtimes, shared and static."""

import subprocess

from sim_harness import CONTEXT, MIB, OUT_OF_MEMORY, Library, books, out, simulated, testenv

old, new = Library("libcudart.so.12"), Library("libcudart.so.13")


@simulated()
def test_two_runtimes_share_a_context_and_not_their_last_error():
    assert old.status("cudaMalloc", out(), 1 << 40) == OUT_OF_MEMORY
    new.make("cudaMalloc", 2 * MIB)
    assert (new.status("cudaGetLastError"), old.status("cudaGetLastError")) == (0, OUT_OF_MEMORY)
    assert books().charged == CONTEXT + 2 * MIB
    old("cudaDeviceReset")
    assert books().charged == 0
    new("cudaFree", 0)
    assert books().charged == CONTEXT


@simulated(SIMGPU_DRIVER_VERSION="12020")
def test_a_runtime_refuses_an_older_driver():
    assert (old.status("cudaFree", 0), new.status("cudaFree", 0)) == (0, 35)


@simulated(SIMGPU_COUNT="0")
def test_no_device():
    assert new.status("cudaGetDeviceCount", out()) == 100


def test_the_static_runtime_exports_nothing(tmp_path):
    source = "int cudaMalloc(void **, long); int main() { void *p; return cudaMalloc(&p, 1L << 40); }"
    (tmp_path / "main.c").write_text(source)
    libraries = ["-L", testenv.sim_lib_dir(), "-lcudart_static", "-ldl", "-lpthread"]
    subprocess.run(["cc", "-rdynamic", "-o", "main", "main.c", *libraries], cwd=tmp_path, check=True)
    assert b"cuda" not in subprocess.check_output(["nm", "-D", tmp_path / "main"])
    assert subprocess.run(tmp_path / "main", env=testenv.environ(None, tmp_path)).returncode == OUT_OF_MEMORY

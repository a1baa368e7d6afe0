"""Takes argv[1] MiB of GPU 0. With argv[2] it then says so, and waits for its input to end."""

import ctypes
import sys
import time

runtime = ctypes.CDLL("libcudart.so.12")
assert runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(2 << 20)) == 0
# Long enough for NVML to be sampled several times.
time.sleep(0 if sys.argv[2:] else 1.5)
status = runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(int(sys.argv[1]) << 20))
if sys.argv[2:]:
    print("ready", flush=True)
    sys.stdin.read()
sys.exit(status)

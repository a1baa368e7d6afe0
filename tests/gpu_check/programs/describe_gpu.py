"""Names CUDA's device 0 and its driver."""

import ctypes
import uuid
from pathlib import Path

from . import driver, evidence
from .nvml import Card


def main() -> None:
    driver.call("cuInit", 0)
    name, raw_uuid, version = (
        ctypes.create_string_buffer(256),
        ctypes.create_string_buffer(16),
        ctypes.c_int(),
    )
    driver.call("cuDeviceGetName", name, len(name), 0)
    driver.call("cuDeviceGetUuid", raw_uuid, 0)
    driver.call("cuDriverGetVersion", ctypes.byref(version))
    identity = f"GPU-{uuid.UUID(bytes=raw_uuid.raw)}"
    card = Card(identity)
    mapped = [Path(line.split(None, 5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()]
    evidence.give(
        name=name.value.decode(),
        uuid=identity,
        driver=card.driver_version(),
        cuda_version=version.value,
        driver_folder=next(str(path.parent) for path in mapped if path.name.startswith("libcuda.so")),
        memory=card.memory_v1(),
        processes=card.processes(),
    )


if __name__ == "__main__":
    main()

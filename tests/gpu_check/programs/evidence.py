"""How a program hands its measurements to its check: one marked line, among whatever else is printed."""

from __future__ import annotations

import json
import os
from typing import Any

MARK = "gpu-check evidence: "
# Holds the UUID of CUDA's device 0, which need not be NVML's device 0.
GPU_VARIABLE = "GPU_CHECK_UUID"


def give(**facts: Any) -> None:
    print(f"\n{MARK}{json.dumps({'pid': os.getpid(), **facts})}", flush=True)


def find(output: str) -> dict[str, Any] | None:
    _, mark, rest = output.rpartition(MARK)
    if not mark:
        return None
    facts: dict[str, Any] = json.JSONDecoder().raw_decode(rest)[0]
    return facts

"""The census file. Each line is written as it is found, since the census process may be ended at any
moment, or crash on something that another thread left half made."""

from __future__ import annotations

import json
import posix


class Output:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

    def write(self, kind: str, **fields: object) -> None:
        data = f"{self._encode({kind: fields})}\n".encode(errors="replace")
        while data:
            data = data[posix.write(self._descriptor, data) :]

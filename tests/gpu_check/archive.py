"""Packs the results, logs and recordings into one file that is small enough to carry away."""

from __future__ import annotations

import json
import shutil
import tarfile
import zlib
from pathlib import Path

from .results import Json
from .runner import RECORDING_SUFFIX

LARGEST_ARCHIVE = 16 * 2**20
# Low, because packing comes out of the same 8 minutes as the checks.
COMPRESSION_LEVEL = 3


def write(output: Path, folder: Path, summary: Json, limit: int = LARGEST_ARCHIVE) -> list[str]:
    """Archives `folder`, with `summary` as results.json. Returns the recordings that had to go."""
    sizes = {recording: _packed_size(recording) for recording in folder.glob(f"*/*{RECORDING_SUFFIX}")}
    dropped: list[str] = []

    def drop_largest() -> None:
        largest = max(sizes, key=sizes.__getitem__)
        del sizes[largest]
        shutil.rmtree(largest)
        dropped.append(str(largest.relative_to(folder)))

    while sum(sizes.values()) >= limit:
        drop_largest()
    while True:
        (folder / "results.json").write_text(json.dumps({**summary, "dropped_recordings": dropped}, indent=1))
        with tarfile.open(output, "w:gz", compresslevel=COMPRESSION_LEVEL) as archive:
            archive.add(folder, arcname="gpu-check")
        if output.stat().st_size < limit or not sizes:
            return dropped
        drop_largest()


def _packed_size(recording: Path) -> int:
    packer, size = zlib.compressobj(COMPRESSION_LEVEL), 0
    for path in filter(Path.is_file, recording.rglob("*")):
        with path.open("rb") as file:
            while block := file.read(2**20):
                size += len(packer.compress(block))
    return size + len(packer.flush())

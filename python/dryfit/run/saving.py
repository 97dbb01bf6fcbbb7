"""Leaves holes for the weights in what the script saves, so that it takes no time and no disk."""

from __future__ import annotations

import contextlib
import json
import struct
from collections.abc import Iterator
from typing import Any, Callable

import torch

from dryfit.run.patches import Function, after_import, around

LARGEST_WRITTEN = 1 << 20  # bytes


def write_hollow_safetensors(
    tensors: dict[str, torch.Tensor], path: Any, metadata: dict[str, str] | None = None
) -> None:
    from safetensors.torch import _TYPES

    codes = {dtype: code for code, dtype in _TYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {
            "dtype": codes[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


class _HollowZip:
    def __init__(self, archive: Any, can_seek: bool) -> None:
        self._archive = archive
        self._can_seek = can_seek

    def write_record(self, name: str, data: Any, size: int) -> None:
        if size <= LARGEST_WRITTEN or not name.startswith("data/"):
            self._archive.write_record(name, data, size)
        elif self._can_seek:
            self._archive.write_record_metadata(name, size)
        else:
            self._archive.write_record(name, b"", 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


def install(on_save: Callable[[], None]) -> None:
    @around(torch.serialization, "_open_zipfile_writer")
    @contextlib.contextmanager
    def open_archive(original: Function, file: Any) -> Iterator[_HollowZip]:
        on_save()
        with original(file) as archive:
            yield _HollowZip(archive, not hasattr(file, "seekable") or file.seekable())

    @after_import("safetensors.torch")
    def safetensors(module: Any) -> None:
        def save_file(
            tensors: dict[str, torch.Tensor], filename: Any, metadata: Any = None
        ) -> None:
            on_save()
            # The real one holds them all on the host too.
            write_hollow_safetensors(
                {name: x.cpu() for name, x in tensors.items()}, filename, metadata
            )

        module.save_file = save_file

"""Writing a checkpoint that real MXNet loads."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.errors import OutputError
from mxinspect.graph.graph import Graph
from mxinspect.ndarrays.reader import DENSE, DTYPES, V2, V3
from mxinspect.signatures import NDARRAYS
from mxinspect.types import Array

_CPU = (1, 0)
# The types that MXNet 1.9.1 loads.
DTYPE_FLAGS = {np.dtype(code).name: flag for flag, code in enumerate(DTYPES[:8])}


def get_symbol_and_params_paths(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")


def write_checkpoint(prefix: Path, graph: Graph, weights: Mapping[str, Array]) -> None:
    """Write the symbol file, and the weights as epoch 0."""
    auxiliary = {node.name for node in graph.auxiliary_states}
    arrays = {f"{'aux' if name in auxiliary else 'arg'}:{name}": x for name, x in weights.items()}
    symbol_path, params_path = get_symbol_and_params_paths(prefix)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    symbol_path.write_text(dump_symbol(graph), "utf-8")
    write_params(params_path, arrays, graph.is_np_shape)


def write_params(path: Path, arrays: Mapping[str, Array], is_np_shape: bool) -> None:
    """Write arrays as `mx.nd.save` does. Arrays called arr_0, arr_1, ... become a nameless list."""
    version = V3 if is_np_shape else V2  # a NumPy-mode graph loads only V3 arrays
    is_list = all(name == f"arr_{index}" for index, name in enumerate(arrays))
    names = [] if is_list else [name.encode() for name in arrays]
    with path.open("wb") as file:
        file.write(NDARRAYS + struct.pack("<2Q", 0, len(arrays)))
        for name, array in arrays.items():
            _write_array(file, name, array, version)
        file.write(struct.pack("<Q", len(names)))
        file.writelines(struct.pack("<Q", len(name)) + name for name in names)


def _write_array(file: BinaryIO, name: str, array: Array, version: int) -> None:
    if array.dtype.name not in DTYPE_FLAGS:
        raise OutputError(f"MXNet 1.9.1 cannot load {name}, whose type is {array.dtype}.")
    shape = array.shape or (() if version == V3 else (1,))
    header = (version, DENSE, len(shape), *shape, *_CPU, DTYPE_FLAGS[array.dtype.name])
    file.write(struct.pack(f"<Iii{len(shape)}q3i", *header))
    file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)

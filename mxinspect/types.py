"""Type names that every layer shares."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Arrays: TypeAlias = dict[str, Array]
Shape: TypeAlias = tuple[int, ...]
PathLike: TypeAlias = str | os.PathLike[str]
Layers: TypeAlias = str | Sequence[str] | None
ShapeOption: TypeAlias = Sequence[int] | Mapping[str, Sequence[int]] | None
"""How a caller gives input shapes: that of the first input, or several by name."""

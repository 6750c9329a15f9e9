"""Checksums of a few image files, which are all that outputs had before stamps."""

import json
import zlib
from collections.abc import Sequence

import numpy as np

from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import read_head
from mxinspect.store.layout import Status
from mxinspect.store.reader import OutputFile
from mxinspect.types import Array

_COUNT, _BYTES = 16, 1 << 20


def witnesses_of(source: Source) -> str:
    """As they are stored: of the first few inputs, and of some from all over the list."""
    count = len(source)
    rows = sorted({*range(min(count, _COUNT)), *range(0, count, -(-count // _COUNT))})
    return json.dumps(_checksums(source, rows))


def testimony(file: OutputFile, source: Source, namesakes: Array) -> dict[int, bool]:
    """By today's position, whether a finished input is as it was, where a witness can tell."""
    old = {int(row): x for row, x in json.loads(file.attrs["inputs_witnesses"]).items()}
    done = np.intersect1d([*old], np.flatnonzero(file.input_status == Status.DONE))
    rows = np.flatnonzero(np.isin(namesakes, done)).tolist()
    return {row: old[namesakes[row]] == new for row, new in _checksums(source, rows).items()}


def _checksums(source: Source, rows: Sequence[int]) -> dict[int, str]:
    heads = {row: read_head(path, _BYTES) for row, path in source.files(rows)}
    return {row: f"{zlib.crc32(head):08x}" for row, head in heads.items() if head}

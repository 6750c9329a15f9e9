"""Reading the `.npz` and `.npy` files that MXNet 2 saves as `.params`.

`numpy.load` would copy every array, and refuses MXNet's headers for sparse and bfloat16 arrays.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import replace
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from mxinspect.checkpoint.unpacking import MAX_UNPACKED_BYTES, TOO_LARGE, translate_archive_errors
from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import Stream, describe_truncation, expect
from mxinspect.ndarrays.stored import (
    MAX_DIMENSIONS,
    Stored,
    byte_size,
    check_shape,
    make_csr,
    make_dense,
    make_row_sparse,
)
from mxinspect.signatures import NPY, ZIP

_HEADER_BYTES = 4096
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DTYPE = re.compile(rb"'descr': *'([<>|=]?(?:[iu][1248]|f[248]|b[12]))'")
_SHAPE = re.compile(rb"'shape': *\(((?:\d{1,19}+L?,? *)*+)\)")

_Read = Callable[[int], memoryview | bytes]
"""Returns the first n bytes of a file, or all of it if it is shorter."""


def read_numpy(content: memoryview) -> dict[str, Stored]:
    if bytes(content[:4]) not in ZIP:
        return {"arr_0": _read_npy(lambda size: content[:size], len(content))}
    with translate_archive_errors():
        archive = ZipFile(Stream(content))
    members = {each.filename: each for each in archive.infolist() if each.filename[-1:] != "/"}
    expect(
        not any(name.endswith("data.pkl") for name in members),
        "it is a PyTorch checkpoint, not an MXNet file",
    )
    expect(
        all(name.endswith(".npy") for name in members),
        "it is a zip archive, not a parameter file. Name it as the model",
    )
    expect(sum(m.file_size for m in members.values()) <= MAX_UNPACKED_BYTES, TOO_LARGE)

    def read_member(name: str) -> Stored:
        expect(name in members, f"{name}, part of a sparse array, is missing")
        return _read_npy(_make_reader(archive, members[name], content), members[name].file_size)

    arrays = {}
    for name, member in members.items():
        folder, _, part = name.rpartition("/")
        if f"{folder}/format.npy" not in members:
            # `params -o` keeps the prefix of a name in the member's comment.
            prefix = member.comment.decode() if member.comment in (b"arg:", b"aux:") else ""
            arrays[prefix + name.removesuffix(".npy")] = read_member(name)
        elif part == "format.npy":  # its header is malformed, so only its end is checked
            header = bytes(_make_reader(archive, member, content)(_HEADER_BYTES))
            arrays[folder] = _read_sparse(folder, header.endswith(b"csr"), read_member)
    return arrays


def _read_sparse(folder: str, is_csr: bool, array: Callable[[str], Stored]) -> Stored:
    sizes, values, indices = (array(f"{folder}/{p}.npy") for p in ("shape", "data", "indices"))
    expect(
        len(sizes.shape) == 1 and sizes.shape[0] <= MAX_DIMENSIONS and "int" in sizes.dtype,
        f"the shape of {folder} is damaged",
    )
    shape = check_shape(tuple(sizes.array.tolist()))
    if is_csr:
        return make_csr(shape, values, array(f"{folder}/indptr.npy"), indices)
    return make_row_sparse(shape, values, indices)


def _make_reader(archive: ZipFile, member: ZipInfo, content: memoryview) -> _Read:
    """Return a function that reads the start of a zip member, without a copy if uncompressed."""

    def inflate(size: int) -> bytes:
        with translate_archive_errors(), archive.open(member) as file:
            return file.read(size)

    if member.compress_type != ZIP_STORED:
        return inflate
    start = member.header_offset + _LOCAL_HEADER.size
    expect(_LOCAL_HEADER.size <= start <= len(content), describe_truncation(len(content)))
    magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(content, member.header_offset)
    data = content[start + name_size + extra_size :][: member.file_size]
    expect(magic == ZIP[0] and len(data) == member.file_size, describe_truncation(len(content)))
    return lambda size: data[:size]


def _read_npy(read: _Read, size: int) -> Stored:
    head = bytes(read(_HEADER_BYTES))
    expect(head.startswith(NPY) and len(head) > 12, "an array's header is damaged")
    length_end = 10 if head[6] == 1 else 12
    start = length_end + int.from_bytes(head[8:length_end], "little")
    code, sizes = _DTYPE.search(head[:start]), _SHAPE.search(head[:start])
    if not (code and sizes):
        raise CheckpointError("an array's header is damaged, or its type is not a number")
    dtype = "bfloat16" if code[1].endswith(b"b2") else code[1].decode()
    shape = check_shape(tuple(map(int, re.findall(rb"\d+", sizes[1]))))
    end = start + byte_size(shape, dtype)
    expect(end <= size, describe_truncation(size))

    def read_data() -> memoryview:
        whole = memoryview(read(end))
        expect(len(whole) == end, describe_truncation(len(whole)))
        return whole[start:]

    if not re.search(rb"'fortran_order': *True", head[:start]):
        return make_dense(shape, dtype, read_data)
    transposed = make_dense(shape[::-1], dtype, read_data)
    return replace(transposed, shape=shape, make=lambda: transposed.array.T)

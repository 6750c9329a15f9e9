"""Small model files, written byte by byte rather than with the code under test."""

import io
import json
import struct
import tarfile
import zipfile

import numpy as np

from tests.support import MANIFEST, ROOT

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
FLAGS = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64".split()
DEMO = {path.name: path.read_bytes() for path in sorted((ROOT / "models").glob("model-*"))}
MODELS = [entry for entry in MANIFEST if entry["kind"] == "symbol"]


def shape_bytes(shape):
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def record(array, version=V2, flag=None):
    if version == 0:
        head = struct.pack(f"<{array.ndim + 1}I", array.ndim, *array.shape)
    else:
        head = struct.pack("<I", version) + bytes(0 if version == V1 else 4)
        head += shape_bytes(array.shape)
    flag = FLAGS.index(array.dtype.name) if flag is None else flag
    return head + struct.pack("<3i", 1, 0, flag) + array.tobytes()


def sparse_record(shape, values, *indices, values_shape=None):
    head = struct.pack("<Ii", V2, len(indices)) + shape_bytes(values_shape or values.shape)
    head += shape_bytes(shape) + struct.pack("<3i", 1, 0, 0)
    head += b"".join(struct.pack("<i", 6) + shape_bytes((len(part),)) for part in indices)
    return head + np.float32(values).tobytes() + b"".join(np.int64(p).tobytes() for p in indices)


def params_bytes(arrays):
    """`arrays` maps stored names to arrays or to finished records."""
    records = (each if isinstance(each, bytes) else record(each) for each in arrays.values())
    names = (struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays)
    count = struct.pack("<Q", len(arrays))
    return b"".join([struct.pack("<2Q", 0x112, 0), count, *records, count, *names])


def symbol(*layers, heads=None, version=10901):
    """JSON from (name, op, input names, attrs) tuples. An input not yet defined is a variable."""
    nodes, places = [], {}
    for name, op, inputs, attrs in layers:
        for source in inputs.split():
            if source not in places:
                places[source] = len(nodes)
                nodes.append({"op": "null", "name": source, "inputs": []})
        entries = [[places[source], 0, 0] for source in inputs.split()]
        places[name] = len(nodes)
        written = {key: str(value) for key, value in attrs.items()}
        nodes.append({"op": op, "name": name, "attrs": written, "inputs": entries})
    return json.dumps(
        {
            "nodes": nodes,
            "arg_nodes": [index for index, node in enumerate(nodes) if node["op"] == "null"],
            "heads": [[places[name], 0, 0] for name in heads or [layers[-1][0]]],
            "attrs": {"mxnet_version": ["int", version]} if version else {},
        }
    )


def conv(name, source, filters, kernel=(3, 3), **attrs):
    settings = {"num_filter": filters, "kernel": kernel, "no_bias": True, **attrs}
    return name, "Convolution", f"{source} {name}_weight", settings


def dense(name, source, width):
    return name, "FullyConnected", f"{source} {name}_weight", {"num_hidden": width, "no_bias": True}


def save(folder, text, **weights):
    """Write a checkpoint and return its prefix. A weight is an array, or a shape to fill with 1."""
    (folder / "net-symbol.json").write_text(text)
    arrays = {
        f"arg:{name}": np.ones(each, np.float32) if isinstance(each, tuple) else each
        for name, each in weights.items()
    }
    if arrays:
        (folder / "net-0000.params").write_bytes(params_bytes(arrays))
    return folder / "net"


def tar_bytes(files, compression="gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zip_bytes(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()

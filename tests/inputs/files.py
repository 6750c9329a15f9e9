"""Small images, and files that hold them."""

import struct

import cv2
import numpy as np

from mxinspect.inputs.types import BadSample
from mxinspect.media.decoding import decode

MAGIC = bytes.fromhex("0a23d7ce")


def picture(seed, height=12, width=16):
    """RGB noise."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, suffix=".png"):
    return cv2.imencode(suffix, image[..., ::-1])[1].tobytes()


def png(seed):
    return encoded(picture(seed))


def write_files(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def rgb(sample, exif=True):
    image, is_bgr, *_ = decode(sample, False, exif)
    if image.ndim == 2:
        return np.dstack([image] * 3)
    return image[..., ::-1] if is_bgr else image


def outcome(sample):
    """The seed of the `picture` that a sample holds, or why it fails."""
    try:
        image = rgb(sample)
    except BadSample as error:
        return error.reason
    return next(seed for seed in range(100) if np.array_equal(picture(seed), image))


def outcomes(source, rows=None):
    return [outcome(sample) for sample in source.samples(rows or range(len(source)))]


def record(label, key, image):
    if np.isscalar(label):
        return struct.pack("<IfQQ", 0, label, key, 0) + image
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, key, 0, *label) + image


def framed(payload):
    """As MXNet frames a record, cut wherever the magic number falls on a word."""
    parts = [b""]
    for start in range(0, len(payload), 4):
        if (word := payload[start : start + 4]) == MAGIC:
            parts.append(b"")
        else:
            parts[-1] += word
    kinds = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def write_rec(path, records, index=True):
    """`records` maps keys to payloads."""
    data, lines = b"", ""
    for key, payload in records.items():
        lines += f"{key}\t{len(data)}\n"
        data += framed(payload)
    path.write_bytes(data)
    if index:
        path.with_suffix(".idx").write_text(lines)
    return path

"""The first bytes by which file formats are recognised. Each constant suits `bytes.startswith`."""

import re

JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG\r\n\x1a\n"

HDF5 = b"\x89HDF"
NDARRAYS = b"\x12\x01\0\0\0\0\0\0"  # what `mx.nd.save` writes, which includes parameter files
NPY = b"\x93NUMPY"
PARQUET = b"PAR1"
PICKLE = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
RECORDIO = b"\x0a\x23\xd7\xce"

COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")  # gzip, bzip2 and xz
ZIP = (b"PK\3\4", b"PK\5\6")  # with members, and empty

IMAGE_SIGNATURE_BYTES = 16
"""How many bytes `has_image_signature` needs."""

_IMAGE = re.compile(
    rb"\xff\xd8\xff | \x89PNG | GIF8[79]a | II[*+]\0 | MM\0[*+] | BM.{4}\0{4} | RIFF.{4}WEBP"
    rb"| P[1-6]\s+[\d\#] | \0\0\0\x0cjP | \xff\x4f\xff\x51 | .{4}ftyp(avi[fs]|hei[cxms]|m[is]f1)",
    re.VERBOSE | re.DOTALL,
)


def has_image_signature(head: bytes) -> bool:
    return _IMAGE.match(head) is not None


def has_safetensors_signature(head: bytes | memoryview) -> bool:
    """Return whether a file starts with the length of a JSON header, and then that header."""
    return bytes(head[4:9]) == b"\0\0\0\0{"


def has_tar_signature(head: bytes) -> bool:
    """Return whether the first 512 bytes of a file are those of an uncompressed tar archive."""
    return head[257:262] == b"ustar"

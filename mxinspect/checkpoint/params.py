"""Reading files of weights, in MXNet's own format, NumPy's or safetensors."""

from mxinspect.checkpoint.safetensors_file import read_safetensors
from mxinspect.ndarrays.contents import File, expect, reading
from mxinspect.ndarrays.reader import read_ndarrays
from mxinspect.ndarrays.stored import Stored
from mxinspect.signatures import NDARRAYS, NPY, ZIP, has_safetensors_signature


def read_params(file: File) -> dict[str, Stored]:
    """Return a file's arrays by their stored names, with any `arg:` and `aux:` prefixes."""
    with reading(file) as content:
        if has_safetensors_signature(content):
            return read_safetensors(content)
        head = bytes(content[:8])
        if head.startswith((*ZIP, NPY)):
            from mxinspect.checkpoint.npz import read_numpy  # zipfile is slow to import

            return read_numpy(content)
        expect(not head.lstrip().startswith(b"{"), "it is JSON, not a parameter file")
        expect(NDARRAYS.startswith(head), "it is not an MXNet parameter file")
        return read_ndarrays(content)

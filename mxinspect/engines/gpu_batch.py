"""Choosing the default batch size on a GPU."""

import math
from contextlib import suppress

from mxinspect.engines.devices import NoDriverError, list_cuda_gpus
from mxinspect.engines.network import Network
from mxinspect.engines.resources import Resources
from mxinspect.graph.node import Entry

_MAX_ROWS = 256
# The most values in a batch's inputs and outputs together: 128 images of 224 px. Large outputs
# give smaller batches, because many batches wait in the host's memory.
_MAX_HOST_VALUES = 20_000_000
_MAX_LIVE_VALUES = 2**31 - 1  # some CUDA kernels index with 32 bits
_BYTES_PER_VALUE = 4
# The rest is for workspaces, the temporaries inside a layer, fragmentation and a face detector.
_SHARE_FOR_ACTIVATIONS = 0.5
_ASSUMED_MEMORY = 8 << 30


def choose_gpu_batch_size(network: Network, resources: Resources, passes: int) -> int:
    """Return the largest power of two at which `passes` batches at once fit on each of the GPUs."""
    memory = _find_smallest_memory(resources.devices) * (resources.gpu_memory_fraction or 1)
    memory -= _BYTES_PER_VALUE * sum(array.size for array in network.weights.values())
    room = min(_MAX_LIVE_VALUES, int(memory * _SHARE_FOR_ACTIVATIONS) // _BYTES_PER_VALUE // passes)
    on_host = sum(math.prod(feed.shape) for feed in network.feeds.values())
    on_host += sum(_count_values(network, head) for head in network.graph.heads)
    fitting = min(
        _MAX_ROWS,
        _MAX_HOST_VALUES * network.rows // max(1, on_host),
        room * network.rows // max(1, count_peak_activations(network)),
    )
    return 1 << (max(1, fitting).bit_length() - 1)


def count_peak_activations(network: Network) -> int:
    """Return the most values that a pass holds at once, at the batch size of the feeds.

    A layer's output is held from when it is computed until its last reader has run.
    """
    nodes = [node for node in network.graph.computed if node in network.input_dependent_nodes]
    last_readers = {entry: node for node in nodes for entry in node.read_inputs}
    heads = set(network.graph.heads)
    held: dict[Entry, int] = {}
    total = peak = 0
    for node in nodes:
        held |= {entry: _count_values(network, entry) for entry in node.visible}
        total += sum(held[entry] for entry in node.visible)
        peak = max(peak, total)
        for entry in (*node.read_inputs, *node.visible):
            if last_readers.get(entry, node) is node and entry not in heads:
                total -= held.pop(entry, 0)
    return peak


def _count_values(network: Network, entry: Entry) -> int:
    return abs(math.prod(network.shapes.get(entry, ())))  # an unknown size is -1


def _find_smallest_memory(devices: tuple[str, ...]) -> int:
    """Return the memory of the smallest card, as all of a run's devices take the same batches."""
    sizes = {}
    with suppress(NoDriverError):
        sizes = {f"cuda:{gpu.index}": gpu.total_bytes for gpu in list_cuda_gpus()}
    return min((size for name in devices if (size := sizes.get(name))), default=_ASSUMED_MEMORY)

"""`EnginePool`: a Network's engines, one on each device, which take batches as they come free."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from queue import SimpleQueue

from mxinspect.engines.base import Engine, Goal
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, DeviceMemoryError, MxinspectError
from mxinspect.inputs.batches import concatenate
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.planning.stacks import Stack
from mxinspect.running.progress import RunStatus
from mxinspect.types import Arrays


class EnginePool:
    """Lends a network's engines to threads. A faster device is free more often, so it does more."""

    def __init__(
        self, network: Network, precision: Precision, resources: Resources, goal: Goal
    ) -> None:
        self.kind = choose_engine(network, precision.name, resources)
        devices, cpus = resources.devices, resources.cpus
        if network.unsupported_reason and resources.engine == "auto":
            log.warning("%s Running on MXNet instead.", network.unsupported_reason)
        if precision.name == "tf32" and not any(name.startswith("cuda") for name in devices):
            log.warning("tf32 exists only on NVIDIA GPUs, so this run computes in fp32.")

        share = replace(resources, cpus=max(1, cpus // max(1, devices.count("cpu"))))
        self.engines: list[Engine] = []
        with ExitStack() as opened:  # if one device fails, the others are released
            for device in devices:
                self.engines.append(self.kind(network, precision, device, share, goal))
                opened.callback(self.engines[-1].close)
            self.close = opened.pop_all().close
        self.batch_size = network.fixed_rows or min(e.batch_size for e in self.engines)
        if isinstance(network, ElasticNetwork) and not resources.batch_size:
            self.batch_size = network.fixed_rows or 1  # the images may be of any size
        self._most_rows = dict.fromkeys(self.engines, self.batch_size)
        self._is_announced = False

        self._free: SimpleQueue[Engine] = SimpleQueue()
        for lane in range(max(engine.lanes for engine in self.engines)):
            for engine in self.engines:
                if lane < engine.lanes:
                    self._free.put(engine)
        # A thread that waits on a GPU uses no CPU, so it does not count against the budget.
        waiting = sum(engine.lanes for engine in self.engines if engine.device != "cpu")
        self.lanes = self._free.qsize()
        self.threads = max(cpus + waiting, self.lanes)

    def prepare_for(self, rows: int) -> None:
        """Get the engines ready for a job of about so many rows."""
        for engine in self.engines:
            engine.prepare_for(-(-rows // len(self.engines)))

    def run(self, fed: Arrays) -> Arrays:
        """Run one forward pass on whichever engine is free."""
        with self._borrow_engine() as engine:
            engine.prepare_for(engine.network.count_rows(fed))
            return engine.run(fed)

    def compute_rows(self, plan: Plan, stack: Stack, status: RunStatus) -> Arrays:
        """Return the features of a stack's rows, in as many passes as the device's memory needs."""

        def prepare(start: int, most: int) -> list[Arrays]:
            rows = {name: array[start : start + most] for name, array in stack.arrays.items()}
            return plan.prepare_passes(plan.arrange_rows(rows))

        with status.timing("decode"):  # before an engine is taken, which would wait meanwhile
            first = prepare(0, self.batch_size)
        with self._borrow_engine() as engine, status.timing("network"):
            engine.prepare_for(len(stack.places))
            parts, done = [], 0
            while left := len(stack.places) - done:
                most = self._most_rows[engine]
                count = min(most, left)
                try:
                    passes = first if (done, most) == (0, self.batch_size) else prepare(done, most)
                    rows = plan.compute_rows(engine, passes)
                    parts.append({name: values[:count] for name, values in rows.items()})
                    done += count
                except DeviceMemoryError:
                    if count == 1 or plan.network.fixed_rows:
                        raise
                    self._lower_batch_size_limit(engine, count // 2)
        return concatenate(parts)

    def log_placement(self, layers: Sequence[str]) -> None:
        """Log the engine, devices and precision once, unless they are the defaults.

        With `resources.log_placement`, also log them for each layer.
        """
        first = self.engines[0]
        if self._is_announced or not layers:
            return
        self._is_announced = True
        asked, precision = first.resources, first.precision.name
        is_usual = (asked.engine, asked.devices, precision) == ("auto", ("cpu",), "fp32")
        report = log.debug if is_usual and len(layers) == 1 else log.info
        report("Computing %s with %s in %s.", ", ".join(layers), self, precision)
        if first.resources.log_placement:
            log.warning("%s", "\n".join(self._describe_placement()))

    def __str__(self) -> str:
        return f"{self.kind.name} on {', '.join(engine.device for engine in self.engines)}"

    @contextmanager
    def _borrow_engine(self) -> Iterator[Engine]:
        engine = self._free.get()
        try:
            yield engine
        except MxinspectError:
            raise
        except Exception as error:
            raise DeviceError(f"The worker on {engine.device} failed: {error!r}") from error
        finally:
            self._free.put(engine)

    def _describe_placement(self) -> Iterator[str]:
        """Yield a line for each layer, with its engine, devices and precision."""
        first = self.engines[0]
        precisions = dict(first.layer_precisions)
        for node in first.network.graph.computed:
            if not node.is_variable:
                source = node.inputs[0].node.name if node.inputs else ""
                inherited = precisions.get(source, first.precision.name)
                yield f"{node}: {self} in {precisions.setdefault(node.name, inherited)}"

    def _lower_batch_size_limit(self, engine: Engine, rows: int) -> None:
        if rows < self._most_rows[engine]:
            self._most_rows[engine] = rows
            log.warning("%s ran out of memory, so its batch size is now %d.", engine.device, rows)

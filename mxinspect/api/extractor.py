"""`Extractor`: a model's layers, computed on the chosen devices."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.api.batches import (
    Batch,
    Embeddings,
    LayerArrays,
    join_batches,
    make_batches,
    regroup_batches,
)
from mxinspect.api.forwarding import TensorBinder, cast_for_network
from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.cpus import limit_cpus
from mxinspect.engines.network import Precision
from mxinspect.engines.resources import EngineName, PrecisionName
from mxinspect.errors import InputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.opening import Inputs, NoInputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.defaults import choose_cut
from mxinspect.planning.graph_edits import normalise_pixels
from mxinspect.planning.int8.calibration import SAMPLE_SIZE, calibrate_ranges
from mxinspect.planning.plan import Plan
from mxinspect.planning.planner import Planner
from mxinspect.planning.recipe import Recipe
from mxinspect.running.run import Run
from mxinspect.running.session import Session
from mxinspect.spelling import using_arguments
from mxinspect.types import Arrays, Layers, PathLike, ShapeOption


class Extractor:
    """Computes layers of a model for your inputs. Several threads may share one Extractor.

    Use it as a context manager, which frees the devices at the end:

        with Extractor(model, ["fc7"], gpus=[0, 1]) as extractor:
            rows = extractor.embed("photos/")["fc7"]

    Args:
        layers: Layer names or patterns. The default is the suggested embedding of a whole model,
            or the outputs of a cut one.
        gpus, devices: Where to run. The default is the CPU.
        batch_size: The number of inputs in one pass on each device.
        threads: The largest number of CPU cores to use.
        shape: The shape of the input, or a dict of shapes by input name.
        preset, preprocess: How images are preprocessed. By default this is inferred.
        pool, flip, l2, flatten: Steps that `embed` and `batches` apply to each row, in this order.
        faces: A RetinaFace detector. Each face that it finds then gives one row.
        min_score: The lowest detection score to accept. The default is 0.8.
        max_faces: How many of the largest faces to keep in each image.
        detect_size: The long side at which faces are detected. The default is 1280 px.
        detector_preset: The preprocessing of the detector, if it cannot be inferred.
        every: The number of seconds between the rows of a video.
        frame_step: For video models, the distance between the frames of a clip.

    The other arguments are the flags of `mxinspect extract` with the same names.
    """

    def __init__(
        self,
        model: Model,
        layers: Layers = None,
        *,
        gpus: Sequence[int] | Literal["all"] | None = None,
        devices: Sequence[str] | None = None,
        engine: EngineName = "auto",
        precision: PrecisionName = "fp32",
        batch_size: int | None = None,
        threads: int | None = None,
        shape: ShapeOption = None,
        preset: str | None = None,
        preprocess: Preprocess | None = None,
        pool: Literal["avg", "max"] | None = None,
        flip: bool = False,
        l2: bool = False,
        flatten: bool = False,
        winograd: bool = True,
        gpu_memory_fraction: float | None = None,
        allow_soft_placement: bool = False,
        log_placement: bool = False,
        faces: Model | PathLike | None = None,
        min_score: float | None = None,
        max_faces: int | None = None,
        detect_size: int | None = None,
        detector_preset: str | None = None,
        every: float | None = None,
        frame_step: int | None = None,
    ) -> None:
        options = ExtractOptions(
            gpus=gpus,
            devices=devices,
            engine=engine,
            precision=precision,
            batch_size=batch_size,
            threads=threads,
            shape=shape,
            preset=preset,
            preprocess=preprocess,
            pool=pool,
            flip=flip,
            l2=l2,
            flatten=flatten,
            winograd=winograd,
            gpu_memory_fraction=gpu_memory_fraction,
            allow_soft_placement=allow_soft_placement,
            log_placement=log_placement,
            faces=faces,
            min_score=min_score,
            max_faces=max_faces,
            detect_size=detect_size,
            detector_preset=detector_preset,
            every=every,
            frame_step=frame_step,
        )
        view, (recipe, resources) = view_of(model), parse_options(options, ExtractOptions)
        self._cut = choose_cut(view, layers, recipe)
        self._planner, self._session = Planner(self._cut, recipe, engine), Session(resources)
        self._binder = TensorBinder(self._cut, shape)
        self._precision = Precision(precision)
        self._calibration: Precision | None = None
        self._lock = threading.Lock()

    @property
    def layers(self) -> list[str]:
        """The full names of the layers, which are the keys of every result."""
        return list(self._cut.outputs)

    @property
    def preprocess(self) -> Preprocess | None:
        """The complete preprocessing of images, or None if the model does not take images."""
        if not self._cut.takes_images:
            return None
        with self._planning():
            transform = self._planner.plan_images().splitter.transform
        return transform.as_preprocess() if transform else None

    def forward(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """Run one forward pass on exactly these tensors, on the first device.

        You can also pass the value of an inner layer. The layers before it are then skipped.
        """
        given = self._binder.read_tensors(inputs)
        with self._planning():
            cut, network = self._binder.bind(given)
        fed = cast_for_network(given, network)
        with limit_cpus(self._session.resources.cpus):
            precision = calibrate_ranges(self._precision, network, [fed])  # repeated for each pass
        results = self._session.forward(network, precision, fed)
        named = {name: results[own] for name, own in zip(self.layers, cut.outputs, strict=True)}
        return LayerArrays(named, self._cut.aliases)

    def prepare(self, inputs: Inputs) -> Arrays:
        """Return the tensors that `embed` feeds the model, in the form that `forward` takes.

        There is a row for each image, face or frame. An unusable input raises an InputError.
        """
        run, plan = self._plan_run(inputs)
        pieces, batch = run.split_inputs(plan, run.peek_inputs(sys.maxsize), sys.maxsize)
        _refuse_failures(batch)
        if not pieces:
            raise InputError("No face was found in the inputs.")
        if len({piece.shapes for piece in pieces}) > 1:
            raise InputError("The inputs differ in size. Prepare them one at a time.")
        tensors = {
            name: np.stack(
                [piece.arrays[name] for piece in pieces],
                feed.batch_axis,
                dtype=feed.dtype,
                casting="unsafe",
            )
            for name, feed in plan.network.feeds.items()
        }
        if not (transform := plan.splitter.transform):
            return tensors
        (image,), (pixels,) = self._cut.required, tensors.values()
        return {image.name: normalise_pixels(pixels, transform, image.layout != "NHWC")}

    def batches(self, inputs: Inputs, *, strict: bool = False) -> Iterator[Batch]:
        """Yield the results in batches, in the order of the inputs.

        `inputs` is a folder, list, record file or archive, or any iterable of paths, encoded
        bytes, arrays or PIL images. An unusable image gives a row of NaN and a warning,
        or with `strict` an InputError.
        """
        try:
            run, plan = self._plan_run(inputs)
        except NoInputs:
            return
        is_uncalibrated = self._precision.needs_calibration and not self._calibration
        if is_uncalibrated and len(run.calibration_inputs) == SAMPLE_SIZE:
            with self._planning():  # fewer inputs may not represent those of later calls
                self._calibration = self._calibration or run.precision
        if self._calibration:
            run.precision = self._calibration
        computed = map(_refuse_failures, run.compute_batches()) if strict else run.compute_batches()
        batches = make_batches(computed)
        if (size := self._session.resources.batch_size) and not plan.splitter.columns:
            batches = regroup_batches(batches, size)
        for batch in batches:
            yield replace(batch, features=LayerArrays(batch.features, self._cut.aliases))

    def embed(self, inputs: Inputs, *, strict: bool = False) -> Embeddings:
        """Return one array of rows for each layer, with their ids. See `batches` for `inputs`."""
        if not (batches := list(self.batches(inputs, strict=strict))):
            raise InputError("There are no inputs to embed.")
        return Embeddings(join_batches(batches), self._cut.aliases)

    def close(self) -> None:
        """Free the devices. Running calls raise a DeviceError, and a later call reopens them."""
        session, self._session = self._session, Session(self._session.resources)
        session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        usual, path = vars(Recipe()), self._cut.checkpoint.symbol_path
        given = vars(self._planner.recipe)
        if detector := self._planner.recipe.faces:
            given = given | {"faces": str(detector.checkpoint.symbol_path)}
        chosen = [f"{key}={x!r}" for key, x in given.items() if str(x) != str(usual[key])]
        where = ", ".join(self._session.resources.devices)
        return f"<Extractor {path} on {where}: {', '.join([*self.layers, *chosen])}>"

    @contextmanager
    def _planning(self) -> Iterator[None]:
        """Let one thread at a time make or find a network, so that all of them share it."""
        with self._lock, limit_cpus(self._session.resources.cpus):
            yield

    def _plan_run(self, inputs: Inputs) -> tuple[Run, Plan]:
        with using_arguments({"--root": None}):
            run = Run(self._planner, self._session, inputs)
        with self._planning():
            return run, run.plan


def _refuse_failures(batch: RowBatch) -> RowBatch:
    """Return the batch, or raise an InputError for the first of its inputs that failed."""
    if batch.failures:
        position, reason = min(batch.failures.items())
        raise InputError(f"Input {batch.inputs[position]} failed ({reason}).")
    return batch

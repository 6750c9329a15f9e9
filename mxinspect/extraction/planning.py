"""Planning a Job: from a cut and a first sample to the Network that workers run."""

from dataclasses import dataclass, replace

from mxinspect.data.preprocessing import Preprocess, Preprocessing
from mxinspect.data.samples import Sample, as_tensors
from mxinspect.engines.base import EngineOptions
from mxinspect.engines.network import Network
from mxinspect.engines.placement import choose_engine, engine_class
from mxinspect.errors import InputError, LayerError, UsageError, abridge
from mxinspect.extraction.binding import Cut
from mxinspect.extraction.job import Job, Postprocessing
from mxinspect.extraction.presets import choose_preprocessing
from mxinspect.extraction.rows import find_rows
from mxinspect.extraction.wrapping import pooled, taking_pixels
from mxinspect.findings.inputs import Origin
from mxinspect.types import Shape


@dataclass(frozen=True)
class Planner:
    """What the user asked for. It needs no device, so a cluster's driver can plan too."""

    cut: Cut
    preset: str | None
    preprocess: Preprocess
    postprocessing: Postprocessing
    engine: str
    options: EngineOptions

    def job_for(self, sample: Sample) -> Job:
        """Plan a run over samples like this one."""
        network, preprocessing = self.network_for(sample)
        engine = self.engine
        if network.obstacle:  # it is MXNet or nothing, whatever the device
            engine = choose_engine(engine, network, ["cpu"], "fp32")
        prober = "mxnet" if engine == "mxnet" else "onnxruntime"
        plain = EngineOptions(cpus=self.options.cpus, winograd=False)
        layouts = find_rows(network, lambda: engine_class(prober)(network, "cpu", plain))
        if self.postprocessing.pool:
            network, layouts = pooled(network, layouts, self.postprocessing.pool)
        return Job(network, layouts, preprocessing, self.postprocessing, engine, self.options)

    def network_for(self, sample: Sample) -> tuple[Network, Preprocessing | None]:
        shapes = self.tensor_shapes(sample)
        if shapes is None:
            return self._image_network()
        if (
            self.postprocessing.flip
            or self.preset
            or replace(self.preprocess, exif=None) != Preprocess()
        ):
            raise UsageError(
                "These inputs are tensors, which are fed as they are. "
                "Flipping and preprocessing apply to images, such as uint8 arrays."
            )
        return self.cut.bind(shapes), None

    def tensor_shapes(self, sample: Sample) -> dict[str, Shape] | None:
        """The input shapes that samples like this one imply; None for an image."""
        inputs = self.cut.inputs
        if not inputs:
            raise LayerError(f"{abridge(self.cut.outputs)} has no row per input: it uses none.")
        takes_images = len(inputs) == 1 and (inputs[0].layout is not None or not inputs[0].shape)
        tensors = as_tensors(sample, [found.name for found in inputs], takes_images)
        if tensors is None:
            return None
        shapes = {}
        for found, tensor in zip(inputs, self.cut.select(tensors).values(), strict=True):
            axis = found.batch_axis
            rows = found.shape[axis] if found.shape else 1
            implied = (*tensor.shape[:axis], rows, *tensor.shape[axis:])
            shapes[found.name] = (found.origin is Origin.GIVEN and found.shape) or implied
        return shapes

    def _image_network(self) -> tuple[Network, Preprocessing]:
        image, *others = self.cut.inputs
        if others:
            raise InputError(
                f"{abridge(self.cut.outputs)} needs {abridge(found.name for found in others)} as "
                f"well as {image.name}. Pass an .npz with an array for each, or cut earlier."
            )
        steps = choose_preprocessing(self.cut.model, image, self.preset, self.preprocess)
        rows = image.shape[0] if image.shape else 1
        sizes = {"N": rows, "C": steps.channels, "H": steps.height, "W": steps.width}
        layout = image.layout or "NCHW"
        network = self.cut.bind({image.name: tuple(sizes[axis] for axis in layout)})
        return taking_pixels(network, steps, channels_first=layout == "NCHW"), steps

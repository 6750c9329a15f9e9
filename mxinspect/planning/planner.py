"""`Planner`: from a Cut, a Recipe and a first input to a Plan. It needs no GPU."""

from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import FP32, Network, Precision
from mxinspect.errors import InputError, LayerError, ShapeError, UsageError, abridge
from mxinspect.findings.role.task import takes_aligned_faces
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import ListedFace, Sample
from mxinspect.media.preprocess import Preprocess
from mxinspect.media.sampling import DEFAULT_SECONDS, Sampling
from mxinspect.notices import log
from mxinspect.planning.clips import choose_clip_sampling
from mxinspect.planning.cut import Cut, suggest_constant
from mxinspect.planning.face_detector import DetectorCut, open_detector
from mxinspect.planning.graph_edits import add_normalisation, add_pooling
from mxinspect.planning.listed_faces import LandmarkSplitter
from mxinspect.planning.plan import Plan, Postprocessing
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import find_row_layouts
from mxinspect.planning.splitters import (
    CropSplitter,
    DetectionSplitter,
    FaceSplitter,
    Splitter,
    TensorSplitter,
)
from mxinspect.planning.tensor_inputs import (
    TensorShapes,
    bind_image_size,
    bind_tensors,
    find_pixel_range,
    find_tensor_shapes,
    list_images_first,
)
from mxinspect.planning.video_splitters import ClipSplitter, FrameSplitter
from mxinspect.spelling import has_option, option

_PLANS_KEPT = 4


class _Binding(NamedTuple):
    network: Network
    splitter: Splitter
    origins: dict[str, str]


class Planner:
    """Makes the Plan that suits a run's first input, and keeps the latest few for later runs.

    `engine` is the caller's choice, on which any trial runs are made.
    """

    def __init__(self, cut: Cut, recipe: Recipe, engine: str = "auto") -> None:
        self.cut, self.recipe, self._engine = cut, recipe, engine
        self._plan_for_shapes = lru_cache(_PLANS_KEPT)(partial(_plan_rows, cut, recipe, engine))

    @cached_property
    def listed_faces_plan(self) -> Plan:
        """The plan that a run on images with listed landmarks has."""
        recipe = _adapt_to_aligned_faces(self.recipe)
        return _align_on_landmarks(_plan_rows(self.cut, recipe, self._engine, None))

    def plan_rows(self, first: Sample) -> Plan:
        """Return a plan that gives a row for each piece of inputs like `first`."""
        if isinstance(first, ListedFace):
            return self.listed_faces_plan
        if isinstance(self.cut, DetectorCut):
            plan = _plan_detection(self.cut, self.recipe, self._engine)
            return self._add_frame_sampling(plan, first)
        plan = self._plan_for_shapes(find_tensor_shapes(self.cut, first))
        return self._add_frame_sampling(plan, first)

    def plan_feeding(self, first: Sample) -> Plan:
        """Return a plan that only feeds the network, for layers that may have no row per input."""
        if isinstance(first, ListedFace):
            recipe = _adapt_to_aligned_faces(self.recipe)
            return _align_on_landmarks(bind_network(self.cut, recipe, None, self._engine))
        shapes = find_tensor_shapes(self.cut, first)
        plan = bind_network(self.cut, self.recipe, shapes, self._engine)
        return self._add_frame_sampling(plan, first)

    def plan_images(self) -> Plan:
        """Return the plan that a run on images would have."""
        return self._plan_for_shapes(None)

    def _add_frame_sampling(self, plan: Plan, first: Sample) -> Plan:
        """Make a plan for images take video frames too, if asked to or if `first` is a video."""
        images, every = plan.splitter, self.recipe.every
        transform = images.transform or (images.detector.transform if images.detector else None)
        if not (every or is_video(first)) or images.sampling or not transform:
            return plan
        if not every:
            hint = f" Set the interval with {option('--every')}." if has_option("--every") else ""
            self.cut.warn_once(f"Taking a frame of video every second.{hint}")
        sampling = Sampling(every=every or DEFAULT_SECONDS)
        return replace(plan, splitter=FrameSplitter(images, transform, sampling))


def bind_network(cut: Cut, recipe: Recipe, shapes: TensorShapes, engine: str = "auto") -> Plan:
    """Bind the cut to tensors of these shapes, or with None to images, and choose a Splitter."""
    overrides, origins = recipe.preprocess or Preprocess(), dict[str, str]()
    if recipe.frame_step and (shapes is not None or not cut.takes_clips):
        raise UsageError(
            f"{option('--frame-step')} is only for a network that takes video clips. To set how "
            f"often a video gives a row, use {option('--every')}."
        )
    splitter: Splitter
    if shapes is not None:
        _refuse_image_options_for_tensors(recipe, overrides)
        network = bind_tensors(cut, dict(shapes))
        dtypes = {name: feed.dtype for name, feed in network.feeds.items()}
        splitter = TensorSplitter(dtypes, find_pixel_range(cut))
    elif cut.inner_inputs:
        raise InputError(
            f"This model starts from {abridge(cut.inner_inputs)}, so it takes no images. "
            "Pass the values that `mxinspect extract --layer` stores for the whole model."
        )
    elif len(cut.required) > 1:
        image, *others = list_images_first(cut.required)
        other = ", or choose an earlier layer" if has_option("--layer") else ""
        raise InputError(
            f"{abridge(cut.outputs)} needs {abridge(others)} as well as {image}. Pass an .npz "
            f"file with an array for each input{other}.{suggest_constant(others[0])}"
        )
    elif cut.takes_clips:
        network, splitter, origins = _bind_clips(cut, recipe, overrides)
    else:
        network, splitter, origins = _bind_images(cut, recipe, overrides, engine)
    postprocessing = Postprocessing(
        pool=recipe.pool or cut.defaults.pool,
        flip=recipe.flip,
        l2=recipe.l2,
        flatten=recipe.flatten,
    )
    precision, is_fixed = Precision(recipe.precision), recipe.shape is not None
    return Plan(splitter, network, precision, postprocessing, origins, has_fixed_shapes=is_fixed)


def _plan_rows(cut: Cut, recipe: Recipe, engine: str, shapes: TensorShapes) -> Plan:
    """Bind the network, find where its outputs have their rows, and add any pooling."""
    plan = bind_network(cut, recipe, shapes, engine)
    network, splitter, layouts = plan.network, plan.splitter, find_row_layouts(plan.network, engine)
    if pool := plan.postprocessing.pool:
        network, layouts = add_pooling(network, layouts, pool)
    if isinstance(splitter, CropSplitter) and splitter.transform.native:
        network = _allow_any_image_size(network)
        splitter = replace(splitter, any_size=network)
    return replace(plan, splitter=splitter, network=network, layouts=layouts)


def _plan_detection(cut: DetectorCut, recipe: Recipe, engine: str) -> Plan:
    """Return a plan whose rows only describe the faces that a detector finds."""
    detector = open_detector(cut, recipe.face_limits(), engine)
    exif = not recipe.preprocess or recipe.preprocess.exif is not False
    splitter = DetectionSplitter(cut.inputs[0].name, detector, exif)
    return Plan(splitter, detector.network, FP32, Postprocessing())


def _adapt_to_aligned_faces(recipe: Recipe) -> Recipe:
    """Return the recipe with the preprocessing that faces have once they are aligned."""
    return replace(recipe, preprocess=_override_for_faces(recipe.preprocess or Preprocess()))


def _override_for_faces(overrides: Preprocess) -> Preprocess:
    """Return the overrides for aligned faces, which are neither cropped nor decoded small."""
    if overrides.is_native or overrides.resize or overrides.crop == "center":
        raise UsageError(
            "Aligned faces are not resized or cropped again, so you cannot use "
            f"{option('--size', 'native')}, {option('--resize')} or {option('--crop', 'center')} "
            "with them."
        )
    if overrides.fast_decode:
        log.warning(
            "%s is ignored, because faces are cut from the full-size photo.",
            option("--fast-decode"),
        )
    return replace(overrides, crop="none", fast_decode=None)


def _align_on_landmarks(plan: Plan) -> Plan:
    """Turn a plan for crops into one that cuts each crop from a photo, by its listed landmarks."""
    crops = plan.splitter
    assert isinstance(crops, CropSplitter)
    return replace(plan, splitter=LandmarkSplitter(crops.name, crops.transform))


def _refuse_image_options_for_tensors(recipe: Recipe, overrides: Preprocess) -> None:
    if recipe.faces or recipe.every:
        raise UsageError(
            f"These inputs are tensors, so {option('--faces' if recipe.faces else '--every')} "
            "does not apply to them."
        )
    if recipe.flip or recipe.preset or replace(overrides, exif=None) != Preprocess():
        raise UsageError(
            "These inputs are tensors, which are fed as they are. "
            "Flipping and preprocessing apply to images, such as uint8 arrays."
        )


def _bind_images(cut: Cut, recipe: Recipe, overrides: Preprocess, engine: str) -> _Binding:
    """Bind the network to images, and choose a Splitter for their crops or their faces."""
    (image,), detector = cut.required, None
    if cut.defaults.short_side:
        overrides = replace(overrides, size="native", resize=cut.defaults.short_side)
    if recipe.faces:
        overrides = _override_for_faces(overrides)
        finder = DetectorCut(recipe.faces, recipe.detector_preset)
        finder.defaults = cut.defaults
        detector = open_detector(finder, recipe.face_limits(), engine)
    choice = cut.choose_preprocessing(image, recipe.preset, overrides)
    transform, layout = choice.transform, image.layout or "NCHW"
    network = bind_image_size(cut, image, transform.input_shape(layout, image.sizes.get("N", 1)))
    network = add_normalisation(network, transform, layout == "NCHW")
    (feed,) = network.feeds
    if not detector:
        crops = CropSplitter(feed, transform, takes_aligned_faces(cut.checkpoint))
        return _Binding(network, crops, choice.origins)
    if transform.channels == 4:
        raise UsageError(f"{image.name} takes 4 channels, which aligned faces do not have.")
    faces = FaceSplitter(feed, detector, transform.exif, transform)
    return _Binding(network, faces, choice.origins)


def _bind_clips(cut: Cut, recipe: Recipe, overrides: Preprocess) -> _Binding:
    """Bind the network to video clips, and choose how those are sampled."""
    (clip,) = cut.required
    if recipe.faces or overrides.is_native:
        raise UsageError(
            "This network takes video clips, so you cannot use "
            f"{option('--faces') if recipe.faces else option('--size', 'native')} with it."
        )
    rows, channels, _, *size = clip.shape or ()
    frame = replace(clip, shape=(rows, channels, *size), layout="NCHW")
    choice = cut.choose_preprocessing(frame, recipe.preset, overrides)
    transform = choice.transform
    sampling = choose_clip_sampling(cut, recipe, transform)
    shape = rows, channels, sampling.length or 1, transform.height, transform.width
    network = add_normalisation(cut.bind_rows({clip.name: shape}), transform, channels_first=True)
    (feed,) = network.feeds
    return _Binding(network, ClipSplitter(feed, transform, sampling), choice.origins)


def _allow_any_image_size(network: Network) -> ElasticNetwork:
    """Return the network for images of any size, provided that their rows have one shape."""
    elastic = ElasticNetwork.of(network, height_axis=1)
    if not elastic.takes_other_sizes:
        other = ", or choose an earlier layer" if has_option("--layer") else ""
        raise ShapeError(
            f"{abridge(network.names)} takes images of one size only. Leave out "
            f"{option('--size', 'native')}{other}."
        )
    if varying := elastic.varying_outputs:
        advice = f"Leave out {option('--size', 'native')}."
        if has_option("--pool"):
            advice = f"Pass {option('--pool', 'avg')} or {option('--pool', 'max')}."
        raise LayerError(
            f"Images of different sizes give rows of different shapes for {abridge(varying)}. "
            f"{advice}"
        )
    if not elastic.elastic_program:
        log.warning("This graph must be compiled again for each image size, which is slow.")
    return elastic

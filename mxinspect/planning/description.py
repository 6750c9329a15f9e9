"""Describing a run as a RunInfo, and restoring a Recipe from one."""

from dataclasses import replace
from pathlib import Path

from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Precision
from mxinspect.errors import OutputError
from mxinspect.faces.detector import FaceLimits
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.zoo_attributes import find_zoo_network
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.inputs.names import escape_for_storage
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.revisions import DECODER_REVISION
from mxinspect.media.sampling import DEFAULT_SECONDS, Sampling
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.face_detector import find_stored_preset
from mxinspect.planning.listed_faces import LandmarkSplitter
from mxinspect.planning.plan import Plan, Postprocessing
from mxinspect.planning.recipe import Recipe
from mxinspect.spelling import option
from mxinspect.store.run_info import ModelLocation, RunInfo, Settings, from_settings, to_settings


def describe_run(cut: Cut, recipe: Recipe, plan: Plan) -> RunInfo:
    """Return a RunInfo with the model and the recipe, but nothing about inputs or devices."""
    splitter, defaults = plan.splitter, cut.defaults
    detector, sampling, transform = splitter.detector, splitter.sampling, splitter.transform
    tensors = {"tensors": dict(zip(plan.network.feeds, plan.piece_shapes, strict=True))}
    origins: dict[str, str] = {
        "layers": Basis.DEFAULT if defaults.is_layer_inferred else Basis.FLAGS,
        "pool": Basis.DEFAULT if defaults.pool and not recipe.pool else Basis.FLAGS,
    }
    if recipe.frame_step:
        origins["frame_step"] = Basis.FLAGS
    return RunInfo(
        layers=sorted(cut.outputs),
        symbol_sha256=cut.hashes["symbol_sha256"],
        params_sha256=cut.hashes["params_sha256"],
        preprocessing=describe_transform(transform) if transform else to_settings(tensors),
        postprocessing=to_settings(vars(plan.postprocessing)),
        precision=plan.precision.name,
        faces=to_settings(detector.settings) if detector else None,
        face_alignment={"landmarks": "listed"} if isinstance(splitter, LandmarkSplitter) else None,
        detector=escape_for_storage(str(detector.path or "")) if detector else None,
        video=_describe_sampling(sampling) if sampling else None,
        model=_describe_model_location(cut, recipe),
        decoder_revision=DECODER_REVISION,
        origins=origins | plan.origins,
    )


def describe_transform(transform: Transform) -> Settings:
    """Return a Transform's fields as they are stored, with only the hash of a mean image."""
    fields = {"mean_sha256": transform.mean_sha256} | vars(transform)
    return to_settings({name: x for name, x in fields.items() if name != "mean_image"})


def restore_recipe(info: RunInfo, detector: View | None) -> Recipe:
    """Return the Recipe that made an output. Unknown settings later show as differences."""
    model, stored, preprocess = info.model or {}, info.preprocessing, None
    if "height" in stored:
        mean_image = _load_mean_image(model.get("mean")) if stored["mean_sha256"] else None
        transform = Transform(**from_settings(Transform, stored), mean_image=mean_image)
        preprocess = transform.as_preprocess()
    return Recipe(
        shape={name: tuple(shape) for name, shape in model.get("shape", {}).items()} or None,
        preprocess=preprocess,
        # A GPU's precisions only approach fp32, and their rows may be searched without a GPU.
        precision="int8" if info.precision == "int8" else "fp32",
        faces=detector,
        detector_preset=find_stored_preset(info.faces) if info.faces and detector else None,
        every=(info.video or {}).get("every"),
        frame_step=(info.video or {}).get("frame_step"),
        **from_settings(Postprocessing, info.postprocessing),
        **from_settings(FaceLimits, info.faces or {}),
    )


def keep_default_sampling(recipe: Recipe, cut: Cut, earlier: RunInfo) -> Recipe:
    """Return the recipe with a frame every second, if the continued output took that default."""
    if recipe.every or cut.takes_clips or cut.hashes != earlier.hashes:
        return recipe
    had_default = (earlier.video or {}).get("every") == DEFAULT_SECONDS
    return replace(recipe, every=DEFAULT_SECONDS) if had_default else recipe


def restore_precision(precision: Precision, info: RunInfo) -> Precision:
    """Return the precision with the calibration that an output began with, if it needs one."""
    if not precision.needs_calibration:
        return precision
    if info.int8_ranges is None:
        raise OutputError(
            "The output has lost its int8 calibration. Extract it again with "
            f"{option('--overwrite', True)}."
        )
    return Precision("int8", info.int8_ranges, info.int8_gains or {})


def _describe_sampling(sampling: Sampling) -> Settings:
    """Return a Sampling's fields as they are stored. Only clips have a step between frames."""
    unused = () if sampling.length else ("frame_step", "slow_frames")
    return to_settings({name: x for name, x in vars(sampling).items() if name not in unused})


def _describe_model_location(cut: Cut, recipe: Recipe) -> ModelLocation:
    checkpoint, mean = cut.checkpoint, recipe.preprocess and recipe.preprocess.mean
    given = {x.name: list(x.shape or ()) for x in cut.inputs if x.origin is Origin.GIVEN}
    location = ModelLocation(shape=given, network=find_zoo_network(checkpoint.graph))
    # Naming the model by its own weights file keeps the epoch that `params` was applied over.
    if (model := checkpoint.base_path or checkpoint.symbol_path) and not checkpoint.is_edited:
        location["symbol"] = str(model.absolute())
    if checkpoint.params_path and not checkpoint.is_edited:
        location["params"] = str(checkpoint.params_path.absolute())
    if checkpoint.constants:
        location["constants"] = {name: x.tolist() for name, x in checkpoint.constants.items()}
    if isinstance(mean, MeanImage) and mean.path:
        location["mean"] = str(mean.path.absolute())
    return location


def _load_mean_image(path: str | None) -> MeanImage:
    if path and Path(path).is_file():
        return MeanImage(path)
    problem = "whose file was not recorded. Extract them again with a mean image in a file"
    if path:
        problem = f"that no longer exists. Put it back at {path}"
    raise OutputError(
        f"The stored rows were made with a mean image {problem}, or search for a stored row with "
        f"{option('--id')}."
    )

"""Choosing how the clips of a video network are sampled."""

from dataclasses import replace

from mxinspect.errors import UsageError
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.video_family import VideoFamily, find_video_family
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.media.sampling import Sampling
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.spelling import has_option, option
from mxinspect.store.run_info import RunInfo

_CLIP_ASPECT = 340 / 256  # GluonCV stretches every video to this


def choose_clip_sampling(cut: Cut, recipe: Recipe, transform: Transform) -> Sampling:
    """Choose the frames of each clip, and tell the user of them.

    A setting that the user did not give comes from the output that is being continued, or else
    from the way in which GluonCV trained the network's family.
    """
    (clip,) = cut.required
    length, stretch = (clip.shape or ())[2], None
    if transform.resize and not (recipe.preprocess and recipe.preprocess.resize):
        stretch = transform.resize, round(transform.resize * _CLIP_ASPECT)
    family = find_video_family(cut.checkpoint.graph)
    usual = Sampling(
        every=recipe.every,
        length=length,
        frame_step=recipe.frame_step or (family.step if family else 1),
        slow_frames=family.slow_frames if family else 0,
        stretch=stretch,
    )
    kept = dict(cut.defaults.clips)
    if recipe.frame_step:
        kept.pop("frame_step", None)
    if clip.origin is Origin.GIVEN:
        kept.pop("length", None)
    sampling = replace(usual, **kept)
    if family and sampling.slow_frames and sampling.length != family.length:
        raise UsageError(
            f"This SlowFast network takes {family.length} frames, not "
            f"{sampling.length}.{_suggest_slowfast_options()}"
        )

    when = f"every {recipe.every:g} s" if recipe.every else "from each video's middle"
    sentences = [f"Clips: {_describe_frames(sampling)}, {when}."]
    if sampling != usual:
        cut.warn_once(
            f"Keeping the clips that the output began with: {_describe_frames(sampling)}. The "
            f"default is now {_describe_frames(usual)}, as in training, which gives different "
            f"rows. To use it, extract again with {option('--overwrite', True)}."
        )
    elif not recipe.frame_step:
        sentences.append(_explain_step(family))
    if stretch:
        sentences.append(f"Frames are stretched to {stretch[0]}×{stretch[1]} before the crop.")
    if clip.origin is Origin.GUESSED and not (family or kept):
        sentences.append("The number of frames is a guess.")
    sentences.append(_list_clip_options())
    cut.warn_once(" ".join(filter(None, sentences)))
    return sampling


def keep_stored_clips(cut: Cut, earlier: RunInfo) -> None:
    """Copy the clip settings that were inferred for an earlier output into a cut's defaults."""
    if not (earlier.video and earlier.video["length"]):
        return
    names = ["slow_frames"]
    if earlier.origins.get("frame_step") != Basis.FLAGS:
        names.append("frame_step")
    if not (earlier.model or {}).get("shape"):
        names.append("length")
    cut.defaults = replace(cut.defaults, clips={name: earlier.video[name] for name in names})


def _describe_frames(sampling: Sampling) -> str:
    length, step, slow = sampling.length or 1, sampling.frame_step, sampling.slow_frames
    if slow:
        fast = length - slow
        return f"{fast} frames at a step of {step}, then {slow} at a step of {step * fast / slow:g}"
    return f"{length} consecutive frames" if step == 1 else f"{length} frames at a step of {step}"


def _explain_step(family: VideoFamily | None) -> str:
    if family:
        return f"{family.name} was trained with that step."
    return "The step that was used in training is unknown."


def _list_clip_options() -> str:
    """Return a sentence that names the running command's options for clips, if it has any."""
    effects = {
        "--every": "the interval",
        "--frame-step": "the step",
        "--shape": "the number of frames",
        "--resize": "the size before the crop",
    }
    usable = [f"{what} with {option(flag)}" for flag, what in effects.items() if has_option(flag)]
    return f"You can set {', '.join(usable)}." if usable else ""


def _suggest_slowfast_options() -> str:
    advice = f" Correct {option('--shape')}." if has_option("--shape") else ""
    if has_option("--frame-step"):
        advice += f" To cover more time, raise {option('--frame-step')}."
    return advice

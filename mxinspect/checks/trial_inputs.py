"""The few inputs on which `verify` compares: the user's first ones, or seeded ones."""

from dataclasses import replace

import numpy as np

from mxinspect.engines.trials import make_seeded_inputs
from mxinspect.findings.pixels.preprocessing import choose_preprocessing
from mxinspect.findings.shape.model_inputs import warn_of_inferred_shapes
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.types import Sample
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe

TRIAL_INPUTS = 3


def choose_trial_inputs(cut: Cut, recipe: Recipe, inputs: Inputs | None) -> tuple[Inputs, Recipe]:
    """Return the given inputs or else seeded ones, with a recipe that can run them."""
    if inputs is not None:
        return inputs, recipe
    samples = _make_seeded_inputs(cut)
    # No pixel range is correct for random images, so the most likely one is good enough.
    return samples, assume_likeliest_range(cut, recipe) if cut.image_shape else recipe


def assume_likeliest_range(cut: Cut, recipe: Recipe) -> Recipe:
    """Return the recipe with the likeliest range of pixels, if the range is unknown."""
    choice = choose_preprocessing(cut.checkpoint, cut.required[0], recipe.preset, recipe.preprocess)
    if not choice.candidates:
        return recipe
    return replace(recipe, preprocess=choice.transform.as_preprocess())


def _make_seeded_inputs(cut: Cut) -> list[Sample]:
    """Return a few random images, or else tensors of the inferred shapes."""
    if len(cut.required) == 1 and cut.required[0].layout:
        return list(
            np.random.default_rng(0).integers(0, 256, (TRIAL_INPUTS, 256, 256, 3), np.uint8)
        )
    warn_of_inferred_shapes(cut.inputs)
    network = cut.bind()
    arrays, feeds = make_seeded_inputs(network, TRIAL_INPUTS), network.feeds
    return [
        {n: arrays[n].take(row, feeds[n].batch_axis) for n in feeds} for row in range(TRIAL_INPUTS)
    ]

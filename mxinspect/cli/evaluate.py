"""`mxinspect evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import Json, LoadedModel
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.cli.run_options import (
    PIECES,
    DetectorPreset,
    DetectSize,
    DeviceFlags,
    ImageFlags,
    Keywords,
    MaxFaces,
    MinScore,
    Root,
)
from mxinspect.cli.scores import Far, explain_coarse_far

if TYPE_CHECKING:
    from mxinspect.checks.evaluate import Verification, WrongPair

_PAIRS_HELP = (
    "The pairs: a list with lines such as `a.jpg b.jpg 1`, a CSV file, LFW's pairs.txt, or an "
    "insightface pack such as lfw.bin."
)
_LAYER_HELP = "The layer to use as the embedding. Default: the suggested embedding."
_FACES_HELP = "Detect and align the face in each photo with this RetinaFace checkpoint."


def evaluate(
    model: LoadedModel,
    *,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help=_PAIRS_HELP)],
    layer: Annotated[Text, option("Model", _LAYER_HELP, "--layer", "-l", metavar="LAYER")] = None,
    root: Root = None,
    images: ImageFlags,
    faces: Annotated[Text, option(PIECES, _FACES_HELP, metavar="DETECTOR")] = None,
    min_score: MinScore = None,
    max_faces: MaxFaces = None,
    detect_size: DetectSize = None,
    detector_preset: DetectorPreset = None,
    devices: DeviceFlags,
    far: Far = 1e-3,
    errors: Annotated[
        bool, option("Output", "List the pairs that were classified wrongly.", "--errors")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure face verification on pairs of images: 10-fold accuracy and TAR at FAR.

    Example: mxinspect evaluate arcface/model-0000 lfw.bin
    """
    options: Keywords = {"faces": faces, "min_score": min_score, "max_faces": max_faces}
    options |= {"detect_size": detect_size, "detector_preset": detector_preset} | images | devices
    result = mxinspect.evaluate(model, pairs, layer, root=root, far=far, **options)
    if as_json:
        print_json({key: x for key, x in vars(result).items() if errors or key != "errors"})
        return
    print_lines(_summarise(result))
    if errors and result.errors:
        print()
        header = "Pair", "Label", "Score", "First", "Second", ""
        print_table(header, map(_format_wrong_pair, result.errors), right=(0, 2))
    elif errors:
        print("No pair is wrong.")


def _summarise(result: "Verification") -> list[str]:
    score = f"Accuracy {result.accuracy:.5f} +- {result.std:.5f}"
    lines = [f"{score} on {result.pairs:,} pairs, with {result.layer}"]
    if result.tar is not None:
        lines.append(f"TAR {result.tar:.5f} at FAR {result.far:g}")
        lines += explain_coarse_far(result.far, result.impostor_pairs, "pairs of two people")
    if result.without_faces:
        lines.append(
            f"Pairs in which an image has no face, which count as wrong: {result.without_faces:,}"
        )
    return lines


def _format_wrong_pair(pair: "WrongPair") -> tuple[object, ...]:
    score = "" if pair.score is None else f"{pair.score:.3f}"
    note = f"(no face in {' or '.join(pair.without_faces)})" if pair.without_faces else ""
    return pair.pair, "same" if pair.same else "different", score, pair.first, pair.second, note

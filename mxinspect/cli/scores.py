"""Showing scores and suspect labels."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from mxinspect.cli.flags import option
from mxinspect.cli.output import print_lines, print_table
from mxinspect.text import format_count

if TYPE_CHECKING:
    from mxinspect.neighbours.scoring import LayerScore, ProbeCounts
    from mxinspect.neighbours.suspects import SuspectLabel

Far = Annotated[float, option("Output", "The false-accept rate that sets thresholds.", metavar="X")]


def print_scores(layers: Sequence["LayerScore"]) -> None:
    """Print a line for each layer, and then what the figures were measured on."""
    best = layers[0]
    titles = {"accuracy": "Accuracy", "rank5": "Rank-5", "map": "mAP"}
    titles["tar"] = f"TAR at FAR {best.far:g}"
    if best.open_set is not None:
        titles |= {"mated_accuracy": "Mated rank-1", "open_set": "Open-set rate"}
    titles = {key: title for key, title in titles.items() if getattr(best, key) is not None}
    rows = [(x.name, *(_format_share(getattr(x, key)) for key in titles)) for x in layers]
    print_table(["Layer", *titles.values()], rows, right=range(1, len(titles) + 1))
    print_lines(["", *_explain_scores(best)])


def print_suspects(suspects: Sequence["SuspectLabel"], layer: str) -> None:
    if not suspects:
        print_lines(["", f"In {layer}, no row's neighbours disagree with its label."])
        return
    print_lines(["", f"Rows whose neighbours in {layer} disagree with their label:"])
    rows = [
        (x.id, x.label, x.suggested, f"{x.confidence:.2f}", f"{x.nearest.score:.3f}", x.nearest.id)
        for x in suspects
    ]
    print_table(("Row", "Label", "Suggested", "Confidence", "Score", "Nearest"), rows, right=(3, 4))


def explain_coarse_far(far: float, impostors: int, what: str) -> list[str]:
    """Return a note if there are too few impostors for even one of them to pass at `far`."""
    if far * impostors >= 1:
        return []
    return [
        f"FAR {far:g} needs {math.ceil(1 / far):,} {what}. With only {impostors:,}, the threshold "
        "is set so that none of them is accepted."
    ]


def _format_share(share: float | None) -> str:
    return "" if share is None or math.isnan(share) else f"{share:.1%}"


def _explain_scores(best: "LayerScore") -> Iterator[str]:
    chance = f"Chance is {best.chance:.1%}."
    if best.pairs:
        yield f"10-fold accuracy on {best.pairs:,} pairs. {chance}"
        if best.without_faces:
            yield f"Pairs with no face in an image, which count as wrong: {best.without_faces:,}"
    elif probes := best.probes:
        gallery = format_count(best.rows, "gallery row")
        yield f"{format_count(probes.scored, 'probe')} against {gallery}. {chance}"
        yield from _explain_probes(probes)
        if best.open_set_probes:
            yield from explain_coarse_far(best.far, best.open_set_probes, "probes without a mate")
        if best.queries < probes.scored - probes.without_row:
            yield f"TAR is measured on a sample of {best.queries:,} probes."
    else:
        yield f"Nearest neighbours among {best.rows:,} rows. {chance}"
        if best.queries < best.rows:
            yield f"mAP and TAR are measured on a sample of {best.queries:,} query rows."


def _explain_probes(probes: "ProbeCounts") -> Iterator[str]:
    counts = {
        "with no mate in the gallery (wrong for Accuracy and Rank-5)": probes.without_mate,
        "that failed or have no face (counted as wrong)": probes.without_row,
        "that are also in the gallery (not compared with themselves)": probes.in_gallery,
        "with no label (left out)": probes.unlabelled,
    }
    return (f"Probes {text}: {count:,}" for text, count in counts.items() if count)

"""Choosing the detector's passes over a photograph, and which of their faces to keep.

RetinaFace misses faces that fill much of a large image. It also finds many faces that lie sideways
or upside down, but gives them the landmarks of an upright one. So a small pass looks for close-ups,
and each face is scored again at all four turns. It is kept only from a pass that saw it upright.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mxinspect.faces.retinaface import Faces, measure_overlaps, suppress_overlaps
from mxinspect.faces.scanner import TURNS, Scanner
from mxinspect.faces.turn_check import (
    UNCLEAR,
    check_turns,
    find_clear_turns,
    is_best_turn,
    realign_tilted,
    score_quickly,
)
from mxinspect.types import Array

METHOD = "multi-pass"
"""What an output's settings call this search."""

# Lengths are in the pixels that the detector is fed.
_LARGEST_FACE = 400
"""The detector begins to miss faces above this size."""
_CLOSE_UP_SIDE, _CLOSE_UP_MARGIN, _CLOSE_UP_SHRINK = 160, 32, 8
_PREVIEW_SHRINK, _PREVIEW_SCORE = 3, 0.5
_HINT_SCORE, _MOST_HINTS = 0.02, 4
_CERTAIN_SCORE = 0.95
"""A lower score may belong to a part of a turned close-up, such as its ear or its open mouth."""
_SAME_FACE = 0.3
"""The least intersection over union of the boxes that two passes give one face."""
_PART_OF_FACE = 0.1
"""A rejected box that overlaps a face this much was a poor view of it, not another face."""


class FoundFaces(NamedTuple):
    """The result for one photograph."""

    faces: Faces
    """Largest first."""
    left_out: int
    """The number of faces that the first pass found, but that no turn aligns."""


@dataclass
class _Pass:
    """The faces of one pass of the detector, and their checks."""

    faces: Faces
    turn: int
    is_close_up: bool
    odds: Array
    """(N, 4): the log-odds of each face at each turn."""

    @cached_property
    def confirmed(self) -> Faces:
        """The faces that this pass clearly saw upright."""
        return self.faces.take(find_clear_turns(self.odds) == self.turn)

    @cached_property
    def certain(self) -> Faces:
        """The confirmed faces that also have a high score."""
        return self.confirmed.take(self.confirmed.scores >= _CERTAIN_SCORE)

    def select_aligned(self, usual_turn: int) -> Faces:
        """Return the faces to keep. At a turn that most faces do not have, they must be certain."""
        if self.turn != usual_turn:
            return self.certain
        if self.is_close_up:
            return self.confirmed
        return self.faces.take(is_best_turn(self.odds, self.turn))


class FaceSearch:
    """The search of one photograph."""

    def __init__(self, scanner: Scanner, min_score: float, max_faces: int | None) -> None:
        self._scanner, self._min_score, self._max_faces = scanner, min_score, max_faces
        self._passes: list[_Pass] = []

    def run(self) -> FoundFaces:
        """Search the photograph as it is, and then at each other turn that a face seems to have."""
        scanner = self._scanner
        found = scanner.scan(0, scanner.side, min(_HINT_SCORE, self._min_score))
        is_face = found.scores >= self._min_score
        self._search_turn(0, found.take(is_face))

        turns = {turn for each in self._passes for turn in find_clear_turns(each.odds).tolist()}
        if not self._has_certain_face():
            turns |= self._guess_turns(found.take(~is_face))
        odds = self._passes[0].odds
        turns.update(odds[~is_best_turn(odds, 0)].argmax(axis=1).tolist())
        for turn in sorted(turns - {0, UNCLEAR}):
            self._search_turn(turn, scanner.scan(turn, scanner.side, self._min_score))
        return self._choose_faces()

    def _search_turn(self, turn: int, found: Faces) -> None:
        """Check the faces of a full-size pass, and look for close-ups at the same turn."""
        self._add_pass(found, turn, is_close_up=False)
        side = self._scanner.side
        # A small photograph needs this only if its face is tiny, or has no room around it.
        is_needed = side > _LARGEST_FACE or not self._has_certain_face()
        while is_needed:
            side = max(_CLOSE_UP_SIDE, side // _CLOSE_UP_SHRINK)
            found = self._scanner.scan(turn, side, self._min_score, _CLOSE_UP_MARGIN)
            self._add_pass(found, turn, is_close_up=True)
            is_needed = side > _LARGEST_FACE

    def _add_pass(self, found: Faces, turn: int, is_close_up: bool) -> None:
        """Record a pass, and check the turn of each face that no earlier pass found for certain."""
        faces = _drop_known(suppress_overlaps(found), [x.certain for x in self._passes])
        faces, most = faces.sort_by_size(), self._max_faces
        largest = faces.take(slice(most))
        odds = check_turns(self._scanner, largest, turn)
        if len(odds) < len(faces.boxes):
            rest = faces.take(slice(most, None))
            if len(_Pass(largest, turn, is_close_up, odds).certain.boxes) == most:
                more = odds[[-1] * len(rest.boxes)]  # they will not be kept, so need no check
            else:
                more = check_turns(self._scanner, rest, turn)
            odds = np.vstack([odds, more])
        self._passes.append(_Pass(faces, turn, is_close_up, odds))

    def _has_certain_face(self) -> bool:
        return any(len(each.certain.boxes) for each in self._passes)

    def _guess_turns(self, hints: Faces) -> set[int]:
        """Return the turns that are worth a full-size pass, when no certain face was found.

        Small passes at the other turns find the larger faces. A small face often leaves a hint in
        the first pass: a box with a low score.
        """
        scanner = self._scanner
        odds = [score_quickly(scanner, suppress_overlaps(hints).boxes[:_MOST_HINTS])]
        side = max(_CLOSE_UP_SIDE, scanner.side // _PREVIEW_SHRINK)
        for turn in TURNS[1:]:
            best = suppress_overlaps(scanner.scan(turn, side, _PREVIEW_SCORE)).take(slice(1))
            odds.append(check_turns(scanner, best, turn))
        return set(find_clear_turns(np.vstack(odds)).tolist())

    def _count_votes(self, turn: int) -> tuple[int, int]:
        """Return the number of certain faces at a turn, and to break ties, of confirmed ones."""
        passes = [each for each in self._passes if each.turn == turn]
        certain = sum(len(each.certain.boxes) for each in passes)
        return certain, sum(len(each.confirmed.boxes) for each in passes)

    def _choose_faces(self) -> FoundFaces:
        """Take each face from one pass, preferring the most common turn and then the full size."""
        usual_turn, kept = max(TURNS, key=self._count_votes), list[Faces]()
        for each in sorted(self._passes, key=lambda x: x.turn != usual_turn):
            kept.append(_drop_known(each.select_aligned(usual_turn), kept))
        faces = Faces.join(kept).sort_by_size().take(slice(self._max_faces))
        left_out = len(_drop_known(self._passes[0].faces, kept, _PART_OF_FACE).boxes)
        return FoundFaces(realign_tilted(self._scanner, faces), left_out)


def _drop_known(faces: Faces, known: list[Faces], overlap: float = _SAME_FACE) -> Faces:
    """Return the faces that overlap none of the known ones by more than this much."""
    if not known:
        return faces
    boxes = np.vstack([each.boxes for each in known])
    is_new = [(measure_overlaps(box, boxes) <= overlap).all() for box in faces.boxes]
    return faces.take(np.array(is_new, bool))

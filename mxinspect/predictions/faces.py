"""Predictions from a face detector."""

from collections.abc import Iterable, Iterator

import numpy as np

from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError
from mxinspect.faces.detector import Detector
from mxinspect.inputs.batches import Input
from mxinspect.inputs.types import BadSample, as_tensors
from mxinspect.media.decoding import decode
from mxinspect.predictions.results import Face, Prediction
from mxinspect.running.session import Session


def predict_faces(
    detector: Detector, resources: Resources, inputs: Iterable[Input], top: int | None, exif: bool
) -> Iterator[tuple[Input, Prediction]]:
    with Session(resources) as session:
        for each in inputs:
            if as_tensors(each.sample, list(detector.network.feeds), takes_images=True):
                raise InputError(f"Input {each.id} is a tensor. Faces are found in images.")
            try:
                faces = detector.find(decode(each.sample, grey=False, exif=exif), session.detect)
            except BadSample as error:
                yield each, Prediction(each.id, error=str(error.reason))
                continue
            best = faces.take(np.argsort(-faces.scores, kind="stable")[:top])
            boxes, landmarks = (field.astype(float).round(2).tolist() for field in best[:2])
            found = (
                Face(0, "face", float(str(score)), tuple(box), tuple(map(tuple, points)))
                for score, box, points in zip(best.scores, boxes, landmarks, strict=True)
            )
            yield each, Prediction(each.id, boxes=[*found])

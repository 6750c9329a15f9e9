"""Comparing two outputs: whether their rows are comparable, and which labels and inputs agree."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from mxinspect.errors import InputError, OutputError, abridge
from mxinspect.files import expand_home
from mxinspect.inputs.checksums import strip_landmarks
from mxinspect.inputs.labels import are_signs, find_class_numbers
from mxinspect.inputs.sources.folders import is_file
from mxinspect.inputs.stamps import NO_CHECKSUM
from mxinspect.neighbours.nearest import InputKeys
from mxinspect.neighbours.records import iterate_ids
from mxinspect.store.formats import open_output
from mxinspect.store.paths import OutputPaths, may_be_output
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import ForeignFile, Status
from mxinspect.store.run_info import RunInfo
from mxinspect.types import Array

_IRRELEVANT = ("inputs_listing", "faces", "face_alignment", "precision", "dtype")
_NO_CLASSES = "has no classes. Extract from a subfolder for each class, or from a labelled list."


class Labels(NamedTuple):
    """An output's classes as numbers, with NaN for none."""

    rows: Array
    rowless: Array
    """Those of the inputs that failed or had no face, and so are not among the rows."""


class Pairing(NamedTuple):
    """The labels of a gallery and its probes in one numbering, and the inputs that they share."""

    gallery: Labels
    probes: Labels
    inputs: InputKeys

    def find_mates(self, among: Array) -> Array:
        """Tell for each probe row whether another input has its label `among` the gallery rows."""
        inputs: dict[float, set[int]] = {}
        among = among & ~np.isnan(self.gallery.rows)
        stored = self.gallery.rows[among].tolist(), self.inputs.stored[among].tolist()
        for label, key in zip(*stored, strict=True):
            if len(inputs.setdefault(label, set())) < 2:  # two give a mate to any probe
                inputs[label].add(key)
        probes = zip(self.probes.rows.tolist(), self.inputs.queries.tolist(), strict=True)
        return np.array([not inputs.get(label, set()) <= {key} for label, key in probes], bool)


def open_if_output(name: object, opened: ExitStack) -> RowReader | None:
    """Open a file that `extract` wrote. Inputs can be tables, arrays and HDF5 files as well."""
    if not isinstance(name, str | os.PathLike):
        return None
    path = expand_home(name)
    path = path.resolve() if is_file(path) and path.is_symlink() else path
    if not (is_file(path) and may_be_output(path)):
        return None
    try:
        return opened.enter_context(open_output(path))
    except ForeignFile:
        return None
    except OutputError:
        if OutputPaths.for_reading(path).record.exists():
            raise
        return None


def check_comparable(gallery: RowReader, probes: RowReader) -> None:
    """Raise, and name the differences, unless a cosine between rows of the two has a meaning."""
    first, second = (_keep_what_decides_cosines(file.info) for file in (gallery, probes))
    if bool(first.preprocessing) != bool(second.preprocessing):
        found = ["one was made from images and the other from tensors"]
    else:
        found = first.list_differences(second, _IRRELEVANT) or _compare_row_sizes(gallery, probes)
    if found:
        raise InputError(
            f"The rows of {gallery.path} cannot be compared with those of {probes.path}: "
            f"{'; '.join(found)}. Extract both with the same model, layers and options."
        )


def is_fed_from(gallery: RowReader, other: RowReader) -> bool:
    """Tell whether an output's rows are not probes, but inputs for the model of the gallery."""
    input_names = gallery.info.preprocessing.get("tensors", {})
    return any(layer in input_names for layer in other.info.layers)


def _compare_row_sizes(gallery: RowReader, probes: RowReader) -> list[str]:
    """Describe each layer whose rows have a different number of values in the two outputs."""
    differences = []
    for layer in gallery.info.layers:
        old, new = (file.open_layer(layer).shape[1:] for file in (gallery, probes))
        if np.prod(old) != np.prod(new):
            differences.append(f"the shape of a row changed (from {old} to {new})")
    return differences


def _keep_what_decides_cosines(info: RunInfo) -> RunInfo:
    """Return a RunInfo without the settings that do not affect the cosine between two rows."""
    clips = info.video if info.video and info.video.get("length") else {}
    return replace(
        info,
        preprocessing={} if "tensors" in info.preprocessing else info.preprocessing,
        postprocessing={k: x for k, x in info.postprocessing.items() if k not in ("l2", "flatten")},
        video={key: x for key, x in clips.items() if key != "every"},
    )


def pair_outputs(gallery: RowReader, probes: RowReader) -> Pairing:
    """Match the classes of two outputs by name, and their inputs by content."""
    files, codes = (gallery, probes), dict[str, int]()
    has_numbers = not all(file.classes for file in files)
    signs = are_signs(file.labels for file in files if not file.classes)
    renumbered = (_renumber_classes(file, codes, has_numbers, signs) for file in files)
    labels, names = zip(*renumbered, strict=True)
    for file, found in zip(files, names, strict=True):
        if not found:
            raise InputError(f"{file.path} {_NO_CLASSES}")
    if set(names[0]).isdisjoint(names[1]):
        raise InputError(
            f"No probe has a class of the gallery: {gallery.path} has {abridge(names[0], 3)}, "
            f"and {probes.path} has {abridge(names[1], 3)}. Classes are matched by name."
        )
    stored, asked = map(_read_checksums, files)
    if stored is None or asked is None:
        stored, asked = map(_hash_input_paths, files)
    elif any(file.info.face_alignment for file in files):
        stored, asked = strip_landmarks(stored), strip_landmarks(asked)
    return Pairing(labels[0], labels[1], InputKeys(asked, stored))


def pair_with_itself(file: RowReader) -> Pairing:
    """Make each row of an output a probe against the rows of all its other inputs."""
    labels, inputs = Labels(file.read_class_numbers(), np.empty(0)), _hash_input_paths(file)
    if np.isnan(labels.rows).all():
        raise InputError(f"{file.path} {_NO_CLASSES}")
    return Pairing(labels, labels, InputKeys(inputs, inputs))


def _hash_input_paths(file: RowReader) -> Array:
    """Return for each row a hash of where its input was."""
    root, names = file.info.inputs_root, map(file.to_input_id, iterate_ids(file))
    paths = (os.path.normpath(os.path.join(root, name)) for name in names)  # noqa: PTH118 (faster)
    return np.fromiter(map(xxh3_64_intdigest, map(os.fsencode, paths)), np.uint64)


def _read_checksums(file: RowReader) -> Array | None:
    """Return the checksum of each row's input, or None unless every finished row has one."""
    if not isinstance(file, RecordReader) or "stamps" not in file.input_datasets:
        return None
    checksums = file.stamps[file.owners, -1]
    return None if (checksums[file.status == Status.DONE] == NO_CHECKSUM).any() else checksums


def _renumber_classes(
    file: RowReader, codes: dict[str, int], has_numbers: bool, signs: bool
) -> tuple[Labels, list[str]]:
    """Return an output's labels as the codes of their names, and the names. It adds to `codes`.

    If either output `has_numbers` as its labels, a folder called 007 is the class 7. If the
    numbers of both outputs are `signs`, -1 is a class.
    """
    classes = file.classes
    rows = find_class_numbers(file.labels, classes, len(file.status), signs)
    numbers = np.append(rows, [] if np.isnan(rows).all() else _read_rowless_labels(file, signs))
    is_labelled = ~np.isnan(numbers)
    distinct, places = np.unique(numbers[is_labelled].astype(np.int64), return_inverse=True)
    names = [classes[number] if classes else str(number) for number in distinct.tolist()]
    if has_numbers:
        plain = [(name.lstrip("0") or "0") if name.isdecimal() else name for name in names]
        names = plain if len(set(plain)) == len(names) else names
    numbers[is_labelled] = np.array([codes.setdefault(x, len(codes)) for x in names])[places]
    return Labels(numbers[: len(rows)], numbers[len(rows) :]), names


def _read_rowless_labels(file: RowReader, signs: bool) -> Array:
    """Return the class number of each input that failed or had no face, if it has no row."""
    if not isinstance(file, RecordReader) or (labels := file.input_labels) is None:
        return np.empty(0)
    inputs = np.concatenate([file.find_rowless_inputs(x) for x in (Status.DONE, Status.FAILED)])
    return np.asarray(find_class_numbers(labels, file.classes, len(labels), signs)[inputs])

"""JSON manifests, with an object for each input: JSON Lines, or one array."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from mxinspect.errors import InputError
from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.tables.addresses import is_address
from mxinspect.inputs.tables.cells import is_value
from mxinspect.inputs.tables.records import Records, flatten_record
from mxinspect.inputs.tables.text_table import LINES_EXAMINED, Text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_MOST_UNSHARED_KEYS = 1000
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_starts_like_json = re.compile(r'[\s\ufeff]*(\{\s*"|\[\s*[{"])').match
_skip_gap = re.compile(r"[\s,\ufeff\x1a]*").match  # a BOM lies within files joined by cat


def is_json(text: Text) -> bool:
    return text.name.lower().endswith(JSON_SUFFIXES) or bool(_starts_like_json("".join(text.head)))


class Manifest(Records):
    """A manifest's objects as rows, with a column for each key that any of them has."""

    def __init__(self, text: Text) -> None:
        self._content = "".join(text.read_lines())
        _refuse_single_document([value for _, value in islice(_parse_values(self._content), 2)])
        # Numbers are fed in the order of the columns, so one odd line must not decide it.
        orders = Counter(tuple(record) for _, record in islice(self.read_records(), LINES_EXAMINED))
        titles, widest = dict.fromkeys(max(orders, key=orders.__getitem__, default=()), ""), 0
        for _, record in self.read_records():
            titles.update(record)
            widest = max(widest, len(record))
        if not titles:
            raise InputError("it is empty")
        if len(titles) > widest + _MOST_UNSHARED_KEYS:
            raise InputError('its lines have different keys. Write each as {"path": "a.jpg"}')
        super().__init__(text.name, list(titles))

    def read_records(self) -> Iterator[tuple[int, Mapping[str, str]]]:
        prefix, has_names = "", dict[str, bool]()
        for line, value in _parse_values(self._content):
            if isinstance(value, str):
                yield line, {"path": prefix + value}
            elif not isinstance(value, dict):
                raise InputError(f'line {line} is not a JSON object such as {{"path": "a.jpg"}}')
            elif value.keys() == {"prefix"}:  # SageMaker's ManifestFile, where paths follow
                prefix = str(value["prefix"])
            else:
                yield line, flatten_record(_simplify_ground_truth(value, line, has_names))


def _parse_values(content: str) -> Iterator[tuple[int, Any]]:
    """Yield each value with the number of its first line. An outer array gives its items."""
    line, counted, end, is_in_array = 1, 0, 0, False
    while (gap := _skip_gap(content, end)) and (start := gap.end()) < len(content):
        line, counted = line + content.count("\n", counted, start), start
        if content[start] == ("]" if is_in_array else "[") and (is_in_array or not end):
            is_in_array, end = not is_in_array, start + 1
            continue
        try:
            value, end = _DECODER.raw_decode(content, start)
        except json.JSONDecodeError as error:
            if "\n" not in content[error.pos :].rstrip() and not is_in_array:
                raise InputError(
                    f"its last entry, at line {line}, is cut off or is not JSON ({error.msg}). "
                    "Copy the file again, or delete that entry"
                ) from None
            raise InputError(f"the entry at line {line} is not JSON ({error})") from None
        except RecursionError:
            raise InputError(f"line {line} is nested too deeply") from None
        yield line, value
    if is_in_array:
        raise InputError("it is cut off, as its array has no closing ]")


def _refuse_single_document(first_values: list[Any]) -> None:
    """Raise if one object holds the whole table, as COCO's files and pandas' default form do."""
    if len(first_values) != 1 or not isinstance(document := first_values[0], dict):
        return
    texts = [x for x in document.values() if isinstance(x, str)]
    if any(has_image_suffix(text) or is_address(text) for text in texts):
        return
    has_columns = not texts and not all(map(_is_vector, document.values()))
    has_list = any(isinstance(x, list) and not _is_vector(x) for x in document.values())
    if has_columns or has_list or any(map(has_image_suffix, document)):
        raise InputError(
            "it is one JSON object, but a manifest needs an object for each input. "
            'In pandas, write it with to_json(orient="records", lines=True)'
        )


def _is_vector(value: Any) -> bool:
    """Return whether a value is a list of numbers, or of such lists. Numbers are parsed as text."""
    if not isinstance(value, list):
        return False
    return all(is_value(x) if isinstance(x, str) else _is_vector(x) for x in value[:1])


def _simplify_ground_truth(
    record: dict[str, Any], line: int, has_names: dict[str, bool]
) -> dict[str, Any]:
    """Replace the results of SageMaker's labelling jobs by a `label`.

    A job adds `NAME` and `NAME-metadata`. Its boxes, masks and verdicts on other jobs are dropped.
    `has_names` keeps for each job whether its classes have names, or only numbers.
    """
    answers = {}
    for key in [key for key in record if key.endswith("-metadata")]:
        if isinstance(about := record.pop(key), dict):
            job = key.removesuffix("-metadata")
            answer = about.get("class-name", record.pop(job, None))
            is_class = not (answer is None or isinstance(answer, dict) or job.endswith("-ref"))
            if is_class and about.get("type") != "groundtruth/label-verification":
                answers[job], has_name = answer, "class-name" in about
                if has_names.setdefault(job, has_name) != has_name:
                    raise InputError(
                        f"only some lines up to line {line} have a class-name in {key}"
                    )
    if answers:
        record.setdefault("label", answers.get("label", list(answers.values())))
    return record

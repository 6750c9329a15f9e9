"""JSON manifests, and lists that name files by their address in a bucket."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import mxinspect
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.tables.addresses import find_local_file
from tests.inputs.files import outcomes, png, write_files

NAMES = ["cats/a, b.png", "dogs/é.png", "# c.png"]
RECORDS = [
    {"file_name": name, "width": 9, "label": label}
    for name, label in zip(NAMES, ["cat", "dog", "cat"], strict=True)
]


def to_lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


@pytest.fixture
def manifest(tmp_path):
    """Opens a manifest that lies beside three images."""
    write_files(tmp_path, {name: png(seed) for seed, name in enumerate(NAMES)})

    def open_manifest(text, name="metadata.jsonl", encoding="utf-8", root=None):
        text = text if isinstance(text, str) else to_lines(text)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return pickle.loads(pickle.dumps(open_source(tmp_path / name, root)))

    return open_manifest


def name_labels(source):
    return [[*source.classes, None][label] for label in source.labels]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", to_lines(RECORDS, ensure_ascii=False)),
        ("a.manifest", "\r\n" + to_lines(RECORDS).replace("\n", "\r\n\r\n")),
        ("a.txt", to_lines(RECORDS, indent=2).strip()),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=1)),
        ("a.jsonl", to_lines([dict(reversed(RECORDS[0].items())), *RECORDS[1:]])),
    ],
)
def test_a_manifest_reads_alike_however_it_was_saved(manifest, name, text, encoding):
    source = manifest(text, name, encoding)
    assert (list(source.ids), outcomes(source)) == (NAMES, [0, 1, 2])
    assert name_labels(source) == ["cat", "dog", "cat"]


def test_a_manifest_may_have_one_line(manifest):
    assert outcomes(manifest([{"path": NAMES[1], "tags": ["a"], "boxes": [{"w": 1}]}])) == [1]
    assert outcomes(manifest([{"image": {"path": NAMES[1]}, "label": 3}])) == [1]
    assert np.array_equal(next(manifest([{"x": [1, float("inf")]}]).samples([0])), [1, np.inf])


def test_nan_among_names_is_no_class(manifest):
    source = manifest([RECORDS[0], RECORDS[1] | {"label": float("nan")}])
    assert name_labels(source) == ["cat", None]


def test_true_labels_go_before_predicted_ones(manifest):
    source = manifest([{"path": NAMES[0], "pred_label": "dog", "true_label": "cat"}] * 2)
    assert name_labels(source) == ["cat", "cat"]


def test_a_quoted_cell_of_a_csv_may_span_lines(manifest):
    text = "caption,path,label\n" + f'"one\ntwo",{NAMES[1]},dog\n' * 150
    assert name_labels(manifest(text, "a.csv")) == ["dog"] * 150


def test_a_label_may_be_missing_from_any_line(manifest):
    records = [{"path": NAMES[0], "label": None}] + [{"path": NAMES[0]}] * 300
    assert name_labels(manifest([*records, {"path": NAMES[1], "label": "x"}])) == [None] * 301 + [
        "x"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (to_lines(RECORDS)[:-9], "last entry, at line 3, is cut off"),
        (to_lines(RECORDS).replace('"dog"', "dog"), "entry at line 2 is not JSON"),
        (json.dumps(RECORDS)[:-1], "no closing ]"),
        (to_lines([RECORDS[0], {"label": "dog"}]), "line 2 has no path"),
        (to_lines([{"path": NAMES[:2], "label": 1}] * 2), "line 1 has a list of paths"),
        (to_lines([RECORDS[0], None]), "line 2 is not a JSON object"),
        (json.dumps({"path": dict(enumerate(NAMES))}), "one JSON object"),
        (json.dumps({"images": RECORDS, "annotations": []}), "one JSON object"),
        (json.dumps({"version": 1, "images": RECORDS}), "one JSON object"),
        (json.dumps({"name": "pets", "images": NAMES}), "one JSON object"),
        (json.dumps(dict.fromkeys(NAMES, 1)), "one JSON object"),
        (to_lines({f"{index}.png": 1} for index in range(2000)), "different keys"),
        ('{"a":' * 100_000, "nested too deeply"),
        (to_lines([{"a": 0, "a-metadata": x} for x in ({"class-name": "b"}, {})]), "only some"),
        ("", "it is empty"),
        (to_lines([{"x": [1, 2]}, {"x": [3]}]), "line 2 has 1 number, but other lines have 2"),
        (to_lines([{"a": 1, "b": 2}, {"b": 3}]), "('a') has nothing where a number"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_manifest_is_refused_with_the_cause(manifest, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        manifest(text)


@pytest.mark.parametrize(
    "records",
    [
        [{"id": "p", "a": 1, "b": 2.5, "y": 0}, {"y": 1, "b": 4, "a": -3e2, "id": "q"}],
        [
            {"id": "p", "x": [1, 2.5], "year": 9, "label": 0},
            {"id": "q", "x": [-300, 4], "label": 1},
        ],
    ],
)
def test_a_manifest_of_numbers_is_fed_by_its_keys(manifest, records):
    source = manifest(records)
    assert np.array_equal(list(source.samples(range(2))), [[1, 2.5], [-300, 4]])
    assert (list(source.ids), source.labels.tolist()) == (["p", "q"], [0, 1])


def test_the_usual_order_of_keys_decides_the_order_of_numbers(manifest):
    source = manifest([{"b": 2, "a": 1}, {"a": 3, "b": 4}, {"a": 5, "b": 6}])
    assert np.array_equal(list(source.samples(range(3))), [[1, 2], [3, 4], [5, 6]])


def label_job(job, value, kind="image-classification", **about):
    about = {key.replace("_", "-"): x for key, x in about.items()}
    return {job: value, f"{job}-metadata": {"type": f"groundtruth/{kind}", **about}}


def in_bucket(*extras):
    return [
        {"source-ref": f"s3://bucket/set/{name}", **extra}
        for name, extra in zip(NAMES, extras, strict=False)
    ]


def test_ground_truths_class_names_are_the_labels(manifest):
    verdict = label_job("check", "1", "label-verification", class_name="bad")
    source = manifest(
        in_bucket(
            label_job("pets", 1, class_name="cat") | {"camera": "north"},
            label_job("pets", 0, class_name="dog") | verdict,
            {"pets-metadata": {"failure-reason": "The task expired."}},
        ),
        "output.manifest",
    )
    assert (source.ids[0], outcomes(source)) == (f"s3://bucket/set/{NAMES[0]}", [0, 1, 2])
    assert name_labels(source) == ["cat", "dog", None]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ({"class": "0"}, {"class": "1"}, [0, 1]),
        (label_job("tags", [1, 8]), label_job("tags", [2]), [[1, 8], [2, np.nan]]),
        (*[label_job("image-ref", f"s3://bucket/set/{NAMES[2]}")] * 2, None),
        (*[label_job("boxes", {"annotations": [{"class_id": 0}]})] * 2, None),
    ],
)
def test_sagemakers_other_jobs(manifest, first, second, labels):
    source = manifest(in_bucket(first, second))
    assert outcomes(source) == [0, 1]
    np.testing.assert_equal(source.labels, labels)


def test_sagemakers_manifest_with_a_prefix(manifest):
    source = manifest(json.dumps([{"prefix": "s3://bucket/set/"}, *NAMES]), "a.manifest")
    assert (source.ids[2], outcomes(source)) == ("s3://bucket/set/# c.png", [0, 1, 2])


@pytest.mark.parametrize("copy", ["bucket/set/x/", "set/x/", "x/", ""])
def test_the_root_may_be_a_copy_of_any_folder_above_the_files(manifest, tmp_path, copy):
    root = write_files(tmp_path / "copy", {f"{copy}1.png": png(1)})
    source = manifest("s3://bucket/set/x/1.png,3\ns3://bucket/set/x/2.png,4\n", "a.csv", root=root)
    assert list(map(Path, source.samples([0, 1]))) == [root / copy / "1.png", root / copy / "2.png"]
    assert find_local_file(source.ids[0], root) == root / copy / "1.png"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["other.png"], "aws s3 sync s3://bucket DIR"),
        (["1.png"], "copy of s3://bucket/train/1.png or of s3://bucket/val/1.png"),
        (["1.png", "train/1.png"], "a folder that holds only one of them"),
    ],
)
def test_an_address_without_one_clear_copy_is_refused(manifest, tmp_path, files, cause):
    root = write_files(tmp_path / "copy", dict.fromkeys(files, png(0)))
    with pytest.raises(InputError, match=cause):
        manifest([{"source-ref": f"s3://bucket/{x}/1.png"} for x in ("train", "val")], root=root)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("gs://b/set/1.png\n", "gsutil rsync -r gs://b/set DIR"),
        ("s3a://b/set/1.png\ns3a://other/2.png\n", "aws s3 sync s3://b/set DIR"),
    ],
)
def test_the_suggested_command_suits_the_addresses(manifest, text, command):
    with pytest.raises(InputError, match=command):
        manifest(text, "a.txt")


def test_an_update_drops_addresses_that_left_the_list_but_not_the_disk(manifest, demo, tmp_path):
    records, output = in_bucket({}, {}, {}), tmp_path / "f.h5"
    mxinspect.extract(demo, manifest(records), "fc7", output)
    assert mxinspect.extract(demo, manifest(records[1:]), "fc7", output, update=True).dropped == 1


def test_a_local_path_goes_before_an_address(manifest):
    source = manifest([{"image_url": "https://example.invalid/1.png", "file_name": NAMES[1]}])
    assert outcomes(source) == [1]

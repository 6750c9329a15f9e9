import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources.recordio import read_record
from mxinspect.inputs.types import Reason
from tests.inputs.files import MAGIC, framed, outcomes, png, record, rgb, write_rec

SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)
PAYLOADS = st.lists(st.just(MAGIC) | st.binary(max_size=9), max_size=8).map(b"".join)
MAGIC_LABEL = float(np.frombuffer(MAGIC, np.float32)[0])
LABELS = st.lists(st.just(MAGIC_LABEL) | st.floats(-9, 9, width=32), min_size=1, max_size=70)
RECORDS = {key: record(key / 2, key, png(key)) for key in (7, 3, 12, 5)}


@pytest.mark.parametrize("name", ["classification", "detection", "transfer"])
def test_corpus_records_equal_mxnets(mx, corpus, name):
    (path,) = corpus.glob(f"formats/rec-{name}/*.rec")
    source = open_source(path)
    reader = mx.recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "r")
    assert list(source.ids) == [str(key) for key in reader.keys]
    for row, (key, sample) in enumerate(
        zip(source.ids, source.samples(range(len(source))), strict=True)
    ):
        header, image = mx.recordio.unpack(reader.read_idx(int(key)))
        labels = np.atleast_1d(source.labels[row])
        assert np.array_equal(labels[~np.isnan(labels)], np.atleast_1d(header.label))
        assert np.array_equal(rgb(sample), mx.image.imdecode(image).asnumpy())


def test_the_corpus_protobuf_file_is_refused_with_the_cause(corpus):
    with pytest.raises(InputError, match=r"holds no images: .* its 10,000 .*protobuf"):
        open_source(corpus / "formats/rec-protobuf/val.rec")


def test_an_index_alone_points_to_its_records(corpus):
    with pytest.raises(InputError, match=r"only the index.*lfw_landmarks\.rec"):
        open_source(corpus / "formats/insightface/lfw_landmarks.idx")


@SEEDED
@given(payloads=st.lists(PAYLOADS, max_size=5))
def test_the_writer_of_these_tests_frames_as_mxnet_does(mx, tmp_path_factory, payloads):
    path = tmp_path_factory.getbasetemp() / "framed.rec"
    writer = mx.recordio.MXRecordIO(str(path), "w")
    for payload in payloads:
        writer.write(payload)
    writer.close()
    assert path.read_bytes() == b"".join(map(framed, payloads))


@SEEDED
@given(payloads=st.lists(PAYLOADS, max_size=5), most=st.integers(0, 80))
def test_any_payloads_come_back(payloads, most):
    file = io.BytesIO(b"".join(map(framed, payloads)))
    assert [read_record(file, most) for _ in payloads] == [(p[:most], len(p)) for p in payloads]
    assert file.tell() == len(file.getvalue())


@SEEDED
@given(
    rows=st.dictionaries(st.integers(0, 2**63), st.tuples(LABELS, PAYLOADS), min_size=1),
    index=st.booleans(),
)
def test_any_keys_labels_and_images_come_back(tmp_path_factory, rows, index):
    records = {key: record(labels, key, png(0) + tail) for key, (labels, tail) in rows.items()}
    source = open_source(write_rec(tmp_path_factory.mktemp("rec") / "a.rec", records, index))
    assert list(source.ids) == list(map(str, rows))
    for item, (labels, tail) in zip(source.inputs(range(len(rows))), rows.values(), strict=True):
        found = np.atleast_1d(source.labels[item.position])
        assert found[: len(labels)].tolist() == labels
        assert np.isnan(found[len(labels) :]).all()
        assert item.sample.read() == png(0) + tail


@SEEDED
@given(share=st.floats(0.26, 0.99), index=st.booleans())
def test_a_cut_file_keeps_its_whole_records_and_fails_the_rest(tmp_path_factory, share, index):
    path = write_rec(tmp_path_factory.mktemp("rec") / "a.rec", RECORDS, index)
    data = path.read_bytes()
    length = int(len(data) * share)
    path.write_bytes(data[:length])
    ends = np.cumsum([len(framed(payload)) for payload in RECORDS.values()])
    whole = int((ends - [-len(p) % 4 for p in RECORDS.values()] <= length).sum())

    source = open_source(path)
    found = outcomes(source)
    assert found[:whole] == list(RECORDS)[:whole]
    assert all(reason is Reason.TRUNCATED for reason in found[whole:])
    assert source.ids[:whole] == list(map(str, RECORDS))[:whole]
    assert len(set(source.ids)) == len(source) == len(source.labels)
    assert len(source) == 4 or not index


@SEEDED
@given(position=st.integers(0, 90), value=st.integers(0, 255))
def test_a_damaged_byte_never_moves_a_row(tmp_path_factory, position, value):
    path = write_rec(tmp_path_factory.mktemp("rec") / "a.rec", RECORDS)
    data = bytearray(path.read_bytes())
    data[len(framed(RECORDS[7])) + position] = value
    path.write_bytes(data)
    try:
        found = outcomes(open_source(path))
    except InputError:
        return
    assert found[0] == 7  # it lies before the damage
    assert all(isinstance(x, Reason) or x == key for x, key in zip(found, RECORDS, strict=True))


def test_a_cut_file_is_reported(tmp_path, caplog):
    path = write_rec(tmp_path / "a.rec", RECORDS)
    path.write_bytes(framed(RECORDS[7]))
    assert outcomes(open_source(path)) == [7, *[Reason.TRUNCATED] * 3]
    assert "a.rec is cut off" in caplog.text
    path.write_bytes(framed(RECORDS[7])[:99])
    with pytest.raises(InputError, match="cut off within its first image"):
        open_source(path)


def test_damage_between_records_names_its_place(tmp_path):
    (tmp_path / "a.rec").write_bytes(framed(RECORDS[7]) + bytes(64))
    with pytest.raises(InputError, match=f"after 1 record,.*byte {len(framed(RECORDS[7]))}"):
        open_source(tmp_path / "a.rec")


@pytest.mark.parametrize("index", ["0\t0\n1\t40\n2\t80\n3\t120\n", "0\t0\n", "", "not an index"])
def test_a_stale_index_is_reported_and_changes_nothing(tmp_path, caplog, index):
    path = write_rec(tmp_path / "a.rec", RECORDS)
    clean = open_source(path).fingerprint()
    path.with_suffix(".idx").write_text(index)
    assert open_source(path).fingerprint() == clean
    assert "a.idx is" in caplog.text
    assert "ignored" in caplog.text


def test_an_index_in_any_order_and_from_windows_names_the_records(tmp_path):
    records = {name: record(0, 0, png(seed)) for seed, name in enumerate(["b", "a", "c c"])}
    path = write_rec(tmp_path / "a.rec", records)
    lines = sorted(path.with_suffix(".idx").read_text().splitlines())
    path.with_suffix(".idx").write_bytes("\r\n".join(["\ufeff", *lines, ""]).encode())
    assert list(open_source(path).ids) == ["b", "a", "c c"]
    path.with_suffix(".idx").unlink()
    assert list(open_source(path).ids) == ["0", "1", "2"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (1, 2, 3, 4, 5, 0), (1, 2, 3, 4, 5)])
def test_insightface_records_give_only_images_with_their_class(tmp_path, order):
    records = {0: record([4, 6], 0, b""), 4: record([1, 3], 4, b""), 5: record([3, 4], 5, b"")}
    records |= {key: record([key // 3, 1], key, png(key)) for key in (1, 2, 3)}
    source = open_source(write_rec(tmp_path / "train.rec", {key: records[key] for key in order}))
    assert list(source.ids) == ["1", "2", "3"]
    assert source.labels.tolist() == [0, 0, 1]
    assert outcomes(source) == [1, 2, 3]


def test_a_record_without_an_image_keeps_its_row(tmp_path):
    records = {0: record(1, 0, b""), 1: b"short", 2: record(2, 2, png(2))}
    found = outcomes(open_source(write_rec(tmp_path / "a.rec", records)))
    assert [isinstance(each, Reason) for each in found] == [True, True, False]

import csv
import io
import re
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.tables.path_lists import read_path_list
from mxinspect.inputs.tables.path_rules import PathRules
from mxinspect.inputs.tables.text_table import Text, read_table
from mxinspect.inputs.types import Reason
from tests.inputs.files import outcomes, png, write_files

NAMES = ["cats/a, b.png", "dogs/é 2.PNG", "c.jpg"]
SEEDED = settings(derandomize=True, deadline=None, max_examples=80, database=None)
WORDS = st.text("ab ,;'\"#|é猫1.", max_size=6).map(lambda text: f"x{text}y")


def read_list(content, name, base):
    """Reads a list whose files need not exist."""
    if table := read_table(Text(io.BytesIO(content), name), partial(PathRules, base=base)):
        return read_path_list(table)
    raise InputError("It is no list.")


@pytest.fixture
def listed(tmp_path):
    """Opens a list that lies beside three images."""
    write_files(tmp_path, {name: png(seed) for seed, name in enumerate(NAMES)})

    def open_list(text, name="list.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.format(*NAMES).encode(encoding))
        return open_source(tmp_path / name)

    return open_list


@pytest.mark.parametrize(
    "text",
    [
        "{0}\n{1}\n{2}",
        "\ufeff{0}\r\n\r\n  {1} \r\n{2}\r\n\x1a",
        "{0}\r{1}\r{2}\r",
        "{0}\0{1}\0{2}\0",
        '"{0}"\n"{1}"\n"{2}"\n',
        'path\n"{0}"\n{1}\n{2}\n',
        "# made by hand\n{0}\n# old.png\n{1}\n{2}\n",
        "cats\\a, b.png\ndogs\\é 2.PNG\nc.jpg",
        ',path\n0,"{0}"\n1,{1}\n2,{2}\n',
    ],
)
def test_a_list_of_paths_reads_alike_however_it_was_saved(listed, text):
    source = listed(text, "list.txt")
    assert (list(source.ids), source.labels) == (NAMES, None)
    assert outcomes(source) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '"{0}",4\n{1},5\n{2},6\n'),
        ("a.csv", 'label, file\n4, "{0}"\n5, {1}\n6, {2}\n'),
        ("a.csv", "sep=;\nPath;Label;;\n{0};4,0;;\n;;;\n{1};5,0;;\n{2};6,0;;\n"),
        ("a.csv", 'Photos,,\n\nid,image,class\n1,"{0}",4\n2,{1},5\nid,image,class\n3,{2},6'),
        ("a.csv", 'image,note,label\n"{0}","two\nlines",4\n{1},,5\n{2},x,6\n'),
        ("a.csv", '# by Ann, Bo, Cy\n"{0}",4\n{1},5\n{2},6\n'),
        ("a.csv", 'image,age,label\n-,years,kind\n"{0}",1,4\n{1},2,5\n{2},3,6\n'),
        ("a.tsv", "{0}\t4\n{1}\t5\n{2}\t6\n"),
        ("a.txt", "{0} 4\n{1}  5\n{2} 6\n"),
        ("a.txt", "0\t4\t{0}\n1\t5\t{1}\n2\t6\t{2}\n"),
        ("a.lst", "9\t4.000000\t{0}\r\n8\t5.000000\t{1}\r\n7\t6.000000\t{2}\r\n"),
        ("A.LST", "9 4.0 {0}\n8 5.0 {1}\n7 6.0 {2}\n"),
    ],
)
def test_a_labelled_list_reads_alike_however_it_was_saved(listed, name, text):
    source = listed(text, name)
    assert (list(source.ids), source.labels.tolist(), source.classes) == (NAMES, [4, 5, 6], None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_the_encodings_of_windows_are_recognised(listed, encoding):
    source = listed("file;kind\n{0};thé\n{1};café\n{2};\n", encoding=encoding)
    assert list(source.ids) == NAMES
    assert (source.labels.tolist(), source.classes) == ([1, 0, -1], ["café", "thé"])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "кошка птица собака"),
        ("gbk", "狗 猫 鸟类"),
        *(("cp1252", words) for words in ("España año niño", "Ærø élève œuf", "5€ Größe Straße")),
    ],
)
@pytest.mark.parametrize("repeats", [1, 30])
def test_a_code_page_is_recognised_and_named(listed, caplog, encoding, words, repeats):
    rows = "".join(f"{{2}},{word}\n" for word in words.split())
    assert listed("path,label\n" + rows * repeats, encoding=encoding).classes == sorted(
        words.split()
    )
    assert "If names look wrong, save it as UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("text", "ids", "classes"),
    [
        ("#ff0000,{1}\n#N/A,{2}\n#00ff00,lost\n", [1, 2, "lost"], "#ff0000 #N/A #00ff00"),
        ("path,label\n#N/A,a\n{1},b\n#REF!,a\n", ["#N/A", 1, "#REF!"], "a b a"),
        ("lost\ngone\n{2}\n", ["lost", "gone", 2], ""),
        ("Holiday photos\nimage_001\n{2}\n", ["image_001", 2], ""),
        ("lost,a\n{1},b\n{2},a\n", ["lost", 1, 2], "a b a"),
        ("Datei,Art\nlost,c\n{1},b\n", ["lost", 1], "c b"),
        ("zdjęcie,rodzaj\n{1},b\n", [1], "b"),
        ("0,1\n{1},b\n", [1], "b"),
        ("image,2019,2020\n{1},1,0\n", [1], ""),
        ("image1,age,town\n{1},3,Rome\n", [1], ""),
        ("path (relative/absolute),kind\n{1},b\n", [1], "b"),
        ("2\n{1}\n{2}\n", [1, 2], ""),
        ("图片\n{1}\n", [1], ""),
        ("mask,image,label\n{2},{1},a\n{2},lost.png,b\n", [1, "lost.png"], "a b"),
        ("{1},007\n{2},07\n{2},7\n", [1, 2, 2], "007 07 7"),
        ("{0} cat\n{1}  big_dog\n{2} cat\n", [0, 1, 2], "cat big_dog cat"),
    ],
)
def test_every_entry_keeps_its_row_and_its_class(listed, text, ids, classes):
    source = listed(text)
    assert list(source.ids) == [NAMES[id] if isinstance(id, int) else id for id in ids]
    labels = () if source.labels is None else source.labels
    assert [source.classes[label] for label in labels] == classes.split()


def test_a_plain_list_is_read_without_a_word(listed, caplog):
    assert (len(listed("path,label\n{2},cat\n")), caplog.messages) == (1, [])


def test_codes_that_stay_apart_are_numbers(listed):
    assert listed("{1},007\n{2},010\n").labels.tolist() == [7, 10]


@pytest.mark.parametrize("rest", ["", "\t9" * 14])
def test_insightfaces_aligned_flag_is_no_label(listed, rest):
    source = listed(f"1\t{{1}}\t5{rest}\n0\t{{2}}\t6{rest}\n", "face.lst")
    assert (outcomes(source), source.labels.tolist()) == ([1, 2], [5, 6])


def test_rows_with_fewer_labels_are_padded(listed):
    labels = listed("0\t1\t2\t3\t{0}\n1\t4\t{1}\n2\t5\t6\t{2}\n", "a.lst").labels
    np.testing.assert_equal(labels, [[1, 2, 3], [4, np.nan, np.nan], [5, 6, np.nan]])


def test_labels_too_long_for_a_float_stay_text(listed):
    source = listed("{1},9007199254740993\n{2},9007199254740992\n")
    assert source.classes == ["9007199254740992", "9007199254740993"]


@pytest.mark.parametrize("text", ["path,age,town\n{1},3,Rome\n", "{1},3,Rome\n"])
def test_columns_that_cannot_be_told_apart_give_no_labels_and_a_warning(listed, caplog, text):
    assert listed(text).labels is None
    assert "label" in caplog.text


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('{1},1\n{2},"1,500"\n', "'1,500' is not a number"),
        ("{1};1\n{2};1.500\n", "1.500 of .* is read as a decimal point"),
        ("{1},cat\n{2},Cat.\n", "'Cat.' and 'cat' .* count as two classes"),
        ("{1};1,5\n{2};2.000,5\n", "'2.000,5' is not a number"),
        ("{1},cat\n{2},cat\0\n", "count as two classes"),
        ("{1},cat\n{2},\x1b[32mcat\x1b[0m\n", "count as two classes"),
        ("{1},007\n{2},7\n", "'7' and '007' would be equal"),
        ("{1},{2},1\n", "2 columns of .* name files, and column 1 is read"),
        ("{1},1\n# {2},2\n", "Skipped the # comments in .*: line 2"),
    ],
)
def test_a_likely_slip_in_the_labels_is_named(listed, caplog, text, warning):
    listed(text)
    assert re.search(warning, caplog.text)


def test_a_class_is_one_in_either_unicode_form(listed):
    assert listed("{1},caf\u00e9\n{2},cafe\u0301\n").classes == ["caf\u00e9"]


def test_missing_and_repeated_files_keep_their_rows(listed):
    source = listed("gone.png\n{2}\nlost\n{2}\n", "a.txt")
    assert outcomes(source) == [Reason.MISSING, 2, Reason.MISSING, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("id,a,label,notes\nu,1.5,cat,seen\n", "remove its columns of text"),
        ("a,b\nc,d\n", "names no image files"),
        ('{1},1\n{2},"2\n{2},3\n', "line 2 has a stray quote"),
        ("{1},1\n,2\n", "line 2 has no path"),
        ("elsewhere/a.png\n", "None of the files .* exists.*`root`"),
    ],
)
def test_an_unusable_list_names_the_cause(listed, text, message):
    with pytest.raises(InputError, match=message):
        listed(text)


def test_root_replaces_the_folder_of_the_list(tmp_path):
    absolute = str(tmp_path / "b.png")
    files = {"images/a.png": png(1), "b.png": png(2), "lists/a.txt": f"a.png\n{absolute}".encode()}
    write_files(tmp_path, files)
    source = open_source(tmp_path / "lists/a.txt", root=tmp_path / "images")
    assert (list(source.ids), outcomes(source)) == (["a.png", absolute], [1, 2])
    with pytest.raises(InputError, match=r"no folder .*nowhere.*`root`"):
        open_source(tmp_path / "lists/a.txt", root=tmp_path / "nowhere")


def test_names_from_find_print0_are_taken_exactly_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"a.png": png(1), "b\udcff.png": png(2)}))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"./a.png\0b\xff.png\0")))
    source = open_source("-")
    assert (list(source.ids), outcomes(source)) == (["./a.png", "b\\xff.png"], [1, 2])


@pytest.mark.parametrize("name", ["classification", "detection", "transfer"])
def test_corpus_lists_equal_mxnets_reading(mx, corpus, name):
    (path,) = corpus.glob(f"formats/rec-{name}/*.lst")
    source = read_list(path.read_bytes(), path.name, path.parent)
    reader = object.__new__(mx.image.ImageIter)
    reader.next = lambda: None  # the constructor would load images, which the corpus lacks
    reader.__init__(1, (3, 8, 8), path_imglist=str(path), path_root="", aug_list=[])
    assert list(source.ids) == [reader.imglist[key][1] for key in reader.seq]
    for key, row in zip(reader.seq, source.labels.reshape(len(source), -1), strict=True):
        assert np.array_equal(row[~np.isnan(row)], reader.imglist[key][0].asnumpy())
    with pytest.raises(InputError, match="None of the files"):
        open_source(path)


@SEEDED
@given(
    rows=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.booleans(),
    step=st.sampled_from([1, -1]),
)
def test_any_table_that_a_csv_writer_saves_comes_back(
    tmp_path_factory, rows, delimiter, quoting, newline, encoding, header, step
):
    table = [(f"{stem}.png", label) for stem, label in rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows(row[::step] for row in [("path", "label")] * header + table)
    files = {path: b"" for path, _ in table} | {"a.csv": text.getvalue().encode(encoding)}
    source = open_source(write_files(tmp_path_factory.mktemp("list"), files) / "a.csv")
    assert list(zip(source.ids, [source.classes[i] for i in source.labels], strict=True)) == table


@SEEDED
@given(rows=st.lists(st.tuples(WORDS, st.lists(st.integers(-9, 9), min_size=1)), min_size=1))
def test_any_lst_comes_back(tmp_path_factory, rows):
    lines = [
        "\t".join(map(str, [i, *labels, f"{stem}.jpg"])) for i, (stem, labels) in enumerate(rows)
    ]
    source = read_list("\n".join(lines).encode(), "a.lst", tmp_path_factory.getbasetemp())
    assert list(source.ids) == [f"{stem}.jpg" for stem, _ in rows]
    found = [row[~np.isnan(row)].tolist() for row in source.labels.reshape(len(rows), -1)]
    assert found == [labels for _, labels in rows]


@SEEDED
@given(
    pieces=st.lists(st.binary(max_size=4) | st.sampled_from([b"a.jpg", b",", b"\t", b'"', b"\n"]))
)
def test_any_bytes_give_storable_ids_or_a_message(tmp_path_factory, pieces):
    try:
        source = read_list(b"".join(pieces), "a.txt", tmp_path_factory.getbasetemp())
    except InputError:
        return
    assert all(name.encode() and "\0" not in name for name in source.ids)
    assert source.labels is None or len(source.labels) == len(source)

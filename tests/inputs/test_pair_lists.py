"""Lists of pairs as people save them are read rightly, or refused with the cause."""

from pathlib import Path

import pytest

from mxinspect.errors import InputError
from mxinspect.inputs.tables.opening import open_pair_list

NAMES = ["ann/my photo 1.jpg", "ann/2.jpg", "José/o'neil, b.png"]
PAIRS = [(0, 1, True), (0, 2, False), (2, 1, False), (1, 0, True)]
LFW = [("Ann_Lee/Ann_Lee_0001.jpg", "Ann_Lee/Ann_Lee_0012.jpg", True)]
LFW += [("Ann_Lee/Ann_Lee_0012.jpg", "Bo/Bo_0003.png", False)]


@pytest.fixture
def read(tmp_path):
    for name in [*NAMES, "a.jpg", "b.jpg", "my a.jpg", "x", "y", *LFW[0][:2], LFW[1][1]]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "p").write_bytes(text.encode(encoding))
        images, pairs, same = open_pair_list(tmp_path / "p", tmp_path)
        assert len(set(images.ids)) == len(images)
        return [(images.ids[a], images.ids[b], x) for (a, b), x in zip(pairs, same, strict=True)]

    return read


def write(form, labels=("0", "1")):
    return "".join(
        form.format(a=NAMES[a], b=NAMES[b], same=labels[same], n=n + 5) + "\n"
        for n, (a, b, same) in enumerate(PAIRS)
    )


EXPECTED = [(NAMES[a], NAMES[b], same) for a, b, same in PAIRS]


@pytest.mark.parametrize(
    ("top", "form"),
    [
        ("", "{a} {b} {same}"),
        ("", "  {a}   {b}\t{same} \r"),
        ("", "{same} {a} {b}"),
        ("", "{a} {same} {b}"),
        ("", '"{a}" "{b}" {same}'),
        ("", "./{a}\t{b}\t{same}"),
        ("", "{a};{b};{same};;"),
        ("", "{same} | {a} | {b}"),
        ("", '"{a}", "{b}", {same}'),
        ("", "{n} {a} {b} {same}"),
        ("", '"{a}","{b}",{n},{same}'),
        ("4\n", "{a} {b} {same}"),
        ("# img1 img2 label\n", "{a} {b} {same}"),
        ("first second same\n", "{a} {b} {same}"),
        ("Image 1 Image 2 Label\n", "{a} {b} {same}"),
        ("", '{{"id": {n}, "same": {same}, "a": "{a}", "b": "{b}"}}'),
        ("My pairs, 2024\n\nfile_x,file_y,issame\n", '"{a}","{b}",{same}'),
        ("sep=;\nBild 1;Bild 2;gleich\n", "{a};{b};{same}"),
        (",0,1,2\n", '{n},"{a}","{b}",{same}'),
        ("male,a,b,is_same,note\n", '1,"{a}","{b}",{same},'),
        ("id\tlabel\ta\tb\n", "1\t{same}\t{a}\t{b}"),
    ],
)
def test_separators_titles_and_the_order_of_columns(read, top, form):
    assert read(top + write(form)) == EXPECTED


@pytest.mark.parametrize(
    "labels",
    [("-1", "+1"), ("False", "TRUE"), ("0.0", "1.0"), ("0,0", "1,0"), ("different", "same")],
)
@pytest.mark.parametrize("form", ["{same} {a} {b}", "{a};{b};{same}"])
def test_spellings_of_the_label(read, form, labels):
    assert read(write(form, labels)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_backslashes(read, encoding):
    assert read(write("{a}\t{b}\t{same}").replace("/", "\\"), encoding) == EXPECTED


def test_addresses_lead_to_their_copies(read, tmp_path):
    first, second = "s3://bucket/set/a.jpg", "s3://bucket/set/ann/2.jpg"
    assert read(f"{first} {second} 1\n{second} {first} 0")[0] == (first, second, True)
    images = open_pair_list(tmp_path / "p", tmp_path).images
    assert list(map(Path, images.samples([0, 1]))) == [tmp_path / "a.jpg", tmp_path / "ann/2.jpg"]


def test_the_longest_name_that_exists_is_meant_and_needs_no_extension(read):
    expected = [("my a.jpg", "b.jpg", True), ("a.jpg", "my a.jpg", False)]
    assert read("my a.jpg b.jpg 1\na.jpg my a.jpg 0") == expected
    assert read("x y 1\ny x 0") == [("x", "y", True), ("y", "x", False)]


@pytest.mark.parametrize("top", ["", "1\t1\n", "1\n", "name\timagenum1\timagenum2\t\n"])
@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_lfw(read, caplog, top, separator):
    assert read(f"{top}Ann_Lee\t1\t12\nAnn_Lee\t12\tBo\t3\n".replace("\t", separator)) == LFW
    assert not caplog.text


def test_lfw_that_was_cut_short_is_noticed(read, caplog):
    read("10\t300\nAnn_Lee\t1\t12\nAnn_Lee\t12\tBo\t3\n")
    assert "has 2 pairs, but its first line announces 6000" in caplog.text


GOOD = "a.jpg b.jpg 1\nb.jpg a.jpg 0\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no pairs"),
        ("a.jpg 1\nb.jpg 1\n", "holds no pairs"),
        ("a.jpg b.jpg\n", "have no label"),
        ("a.jpg b.jpg a.jpg\n", "name 3 images"),
        ("a.jpg b.jpg 2\n" + GOOD, "line 1 has the label '2'"),
        (GOOD + "a.jpg b.jpg 0.8\n", "line 3 has the label '0.8'"),
        ("a.jpg 1\n" + GOOD, "line 1 is not two images and a label"),
        ("a.jpg b.jpg\n" + GOOD, "line 1 is not two images and a label"),
        (GOOD + "a.jpg b.jpg 1 0\n", "line 3 is not two images and a label"),
        (GOOD + "a.jpg,b.jpg,1\n", "line 3 is not two images and a label"),
        (GOOD + "a.jpg b.jpg -1\n", "both 0 and -1"),
        ("a.jpg b.jpg 1\n" * 2, "all its pairs show one person"),
        (GOOD + "a.jpg c.jpg 1\n", "1 of the 3 images .* 'c.jpg'. .*`root`"),
        (GOOD + "your a.jpg b.jpg 1\n", "line 3 is not two images and a label"),
        ("z y 1\nx y 1\ny x 0\n", "'z'"),
        ("a.jpg,0,b.jpg,1\na.jpg,1,b.jpg,1\n", "not clear which column"),
        ("a,b,kin,age\na.jpg,b.jpg,1,30\nb.jpg,a.jpg,0,40\n", "not clear which column"),
        ("a,b,kin,same_sex\na.jpg,b.jpg,1,0\nb.jpg,a.jpg,0,1\n", "not clear which column"),
        ("a b is_different\n" + GOOD, "suggests that 1 means two people"),
        ("a b not_same\n" + GOOD, "suggests that 1 means two people"),
        ("1\nAnn_Lee 1\nAnn_Lee 1 12\n", "line 2 is neither"),
        ("Ann_Lee 1 12\nAnn_Lee 1 Bo\n", "line 2 is neither"),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)

import pickle

import numpy as np
import pytest

import mxinspect
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from tests.networks import dense, model_of, noise, variable
from tests.support import assert_close

VALUES = [[1.5, -2, 300], [4, 0.25, 6]]


@pytest.fixture
def table(tmp_path):
    def open_table(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return pickle.loads(pickle.dumps(open_source(tmp_path / "a.csv")))

    return open_table


def values(source):
    return [row.tolist() for row in source.samples(range(len(source)))]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,300\n4,.25,6",
        "1.5\t-2\t3e2\r\n\r\n4\t0.25\t6\r\n",
        "# a b c\n1.5 -2  300\n4 0.25 6\n",
        "sep=;\na;b;c;\n1,5;-2;300;\n;;;\n4;0,25;6;\n",
        'Sales 2024,,\n\na,b,c\n"1.5", -2, 300\na,b,c\n4,0.25,6\n',
        "id,a,b,c\n-,kg,-,m\n0,1.5,-2,300\n1,4,0.25,6\n",
        "0,1,2\n1.5,-2,300\n4,0.25,6\n",
        ",0,1,2\n0,1.5,-2,300\n1,4,0.25,6\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_reads_alike_however_it_was_saved(table, text, encoding):
    source = table(text, encoding)
    assert (list(source.ids), values(source), source.labels) == (["0", "1"], VALUES, None)


def test_ids_and_labels_are_not_fed(table):
    source = table("ID,a,label,b,c\nu7,1.5,yes,-2,300\nu9,4,no,0.25,6\n")
    assert (list(source.ids), values(source)) == (["u7", "u9"], VALUES)
    assert (source.labels.tolist(), source.classes) == ([1, 0], ["no", "yes"])


def test_a_missing_value_keeps_its_row(table):
    np.testing.assert_equal(values(table("#N/A,1\n2,nan\n")), [[np.nan, 1], [2, np.nan]])


def test_the_fingerprint_follows_the_values(table):
    assert table("1,2").fingerprint() == table("1;2,0").fingerprint() != table("1,3").fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n6,7,8\n", "line 2 has 2 values, but other lines have 3"),
        ("1,2\n4,5,6\n6,7,8\n", "line 1 has 2 values"),
        ("1,x,3\n4,5,6\n", "line 1, column 2 has 'x'"),
        ("1,2,3\n4,,6\n", "line 2, column 2 has nothing"),
        ('1,"1,500"\n2,3\n', "'1,500' where a number"),
        ("1.500;2,5\n", "such as 1.500 and 2,5"),
        ('id,a,b,label\nu,"1,200.5",2,cat\n', "has '1,200.5' where"),
        ("id,label\nimg1,3\n", "name theirs with `root`"),
    ],
)
def test_what_is_no_plain_number_is_named(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("1,500\t2\n", "read as a decimal separator"),
        ("1,2\n# 3,4\n", "Skipped the # comments"),
        ("0,1\n5,6\n", "not as a header"),
        ("id,a\nu,1\nTotal,1\n", "'Total' of"),
    ],
)
def test_a_close_call_is_named(table, caplog, text, warning):
    table(text)
    assert warning in caplog.text


def test_a_tabular_model_embeds_a_csv(tmp_path):
    np.savetxt(tmp_path / "a.csv", VALUES, delimiter=",", header="a,b,c")
    model = model_of(dense("fc", variable("data"), 2), fc_weight=noise(2, 3))
    with mxinspect.Extractor(model, "fc") as extractor:
        assert_close(extractor.embed(tmp_path / "a.csv")["fc"], VALUES @ noise(2, 3).T)

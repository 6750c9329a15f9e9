"""Operator names, attribute strings and the documented table."""

import json
import runpy
from typing import Literal

import pytest

from mxinspect.errors import CheckpointError
from mxinspect.graph.node import create_operator
from mxinspect.ops.attributes import Ints, parse
from mxinspect.ops.base import REGISTRY
from tests.support import ROOT

# What MXNet 1.9.1's CPU build lacks: MXNet 2's names, then operators of GPU builds and forks.
BEYOND_MXNET = set(
    """_npi_all _npi_any _npi_copy _npi_cumsum _npi_diag _npi_diagonal _npi_dot _npi_invert _npi_max
    _npi_min _npi_moveaxis _npi_prod _npi_roll _npi_squeeze _npi_sum _npi_trace _npi_transpose
    ChannelwiseConvolution CuDNNBatchNorm""".split()
)


def test_names_and_aliases_are_mxnets(mx):
    from mxnet import base

    def canonical(name):
        handle, found = base.OpHandle(), base.ctypes.c_char_p()
        base.check_call(base._LIB.NNGetOpHandle(base.c_str(name), base.ctypes.byref(handle)))
        base.check_call(base._LIB.MXSymbolGetAtomicSymbolName(handle, base.ctypes.byref(found)))
        return found.value.decode()

    theirs = {name: canonical(name) for name in mx.operator.get_all_registered_operators()}
    ours = {name: entry.name for name, entry in REGISTRY.items()}
    assert ours.keys() - theirs.keys() == BEYOND_MXNET
    assert {name: ours[name] for name in ours.keys() - BEYOND_MXNET} == {
        name: known for name, known in theirs.items() if known in ours.values() or name in ours
    }


def test_documented_table_is_current():
    script = runpy.run_path(str(ROOT / "scripts/operator_table.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run python scripts/operator_table.py"


# An operator and attribute of each type, the type, the strings it takes, and those it refuses.
SPELLINGS = [
    (
        ("transpose", "axes", Ints),
        {"(3, 3)": (3, 3), "[3,3]": (3, 3), "(3L, 3L)": (3, 3), "(3,3,)": (3, 3), "(3)": (3,)}
        | {"3": (3,), "()": (), "[]": (), "None": ()},
        ["3,3", "(3 3)", "(3.0,3.0)", "3L"],
    ),
    (
        ("sum", "keepdims", bool),
        {"true": True, "FALSE": False, "True": True, "1": True, "0": False},
        ["2", "yes", "None"],
    ),
    (("SwapAxis", "dim1", int), {"2": 2, "-1": -1}, ["2.0", "2L", "None", "9" * 30]),
    (("argmax", "axis", int | None), {"2": 2, "2L": 2, "None": None}, ["2.0"]),
    (
        ("_contrib_quadratic", "a", float),
        {"2": 2.0, ".5": 0.5, "1e-05": 1e-5, "inf": float("inf"), "-inf": float("-inf")},
        ["two"],
    ),
    (("pick", "mode", Literal["clip", "wrap"]), {"wrap": "wrap"}, ["Wrap", "None"]),
]


@pytest.mark.parametrize(("where", "accepted", "refused"), SPELLINGS, ids=str)
def test_attribute_strings_parse_or_are_refused(where, accepted, refused):
    op, key, kind = where
    assert {text: parse(text, kind) for text in accepted} == accepted
    for text in refused:
        with pytest.raises(CheckpointError, match=f"{op}: {key}=.*: expected"):
            create_operator(op, {key: text}, 1)


@pytest.mark.parametrize(("where", "accepted", "refused"), SPELLINGS, ids=str)
def test_mxnet_takes_the_same_attribute_strings(mx, where, accepted, refused):
    op, key, _ = where

    def loads(text):
        data = {"op": "null", "name": "data", "inputs": []}
        node = {"op": op, "name": "node", "attrs": {key: text}, "inputs": [[0, 0]]}
        try:
            mx.sym.load_json(
                json.dumps({"nodes": [data, node], "arg_nodes": [0], "heads": [[1, 0]]})
            )
        except mx.MXNetError:
            return False
        return True

    assert [text for text in (*accepted, *refused) if loads(text)] == list(accepted)


def test_tuples_may_nest_and_hold_none():
    assert parse("((0, 1), [2,3],)", tuple[Ints, ...]) == ((0, 1), (2, 3))
    assert parse("(None, 1L)", tuple[int | None, ...]) == (None, 1)


@pytest.mark.parametrize("count", ["0", "-1", "4000000000"])
@pytest.mark.parametrize(("op", "key"), [("Concat", "num_args"), ("SliceChannel", "num_outputs")])
def test_senseless_count_is_refused_before_anything_is_allocated(op, key, count):
    with pytest.raises(CheckpointError, match="expected a count from 1 to 20,000"):
        create_operator(op, {key: count}, 1)


@pytest.mark.parametrize("op", ["_contrib_quantize_v2", "_contrib_requantize"])
def test_settings_of_a_quantiser_are_mxnets_attributes(op):
    expected = {"min_calib_range": None, "max_calib_range": None, "out_type": "int8"}
    assert create_operator(op, {}, 1).settings == expected

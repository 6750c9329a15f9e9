"""`layers --blocks`."""

import json

from mxinspect.inspection.blocks import list_blocks
from mxinspect.model import view_of
from tests.networks import apply, dense, model_of, variable


def test_blocks_add_up_to_the_model_and_name_real_layers(cli, demo):
    layers = {layer.name: layer for layer in demo.layers()}

    def check(blocks, whole):
        for key in "parameters", "multiply_adds":
            assert sum(block[key] for block in blocks) == whole[key]
        for block in blocks:
            assert block["first"] in layers
            assert tuple(block["shape"]) == layers[block["last"]].shape
            if block["blocks"]:
                check(block["blocks"], block)

    blocks = json.loads(cli("layers", "model", "--blocks", "--json").out)["blocks"]
    assert [block["name"] for block in blocks] == ["stem", "stage1", "stage2", "head"]
    assert (
        list(blocks[0]) == "name repeats first last shape parameters multiply_adds blocks".split()
    )
    check(blocks, json.loads(cli("layers", "model", "--json").out)["totals"])


def test_the_table_is_indented_and_match_opens_a_block(cli):
    lines = cli("layers", "model", "--blocks").out.splitlines()
    assert any(line.startswith("  conv2_1 ") and line.endswith(" relu2_1_output") for line in lines)
    opened = cli("layers", "model", "--blocks", "--match", "FC7").out.splitlines()
    assert [
        line.split()[0] for line in opened[1:]
    ] == "fc7 fc7_output relu7_output drop7_output".split()
    missing = cli("layers", "model", "--blocks", "--match", "nothing")
    assert (missing.status, "No block matches nothing" in missing.err) == (1, True)


def test_a_run_counts_all_its_repeats_and_tells_repeated_names_apart():
    x = variable("data")
    for index in range(3):
        x = apply("relu", "act", dense(f"fc{index}", x, 4))
    (run,) = list_blocks(view_of(model_of(x)), (1, 4))
    assert (run.repeats, run.parameters, run.first, run.last) == (
        3,
        48,
        "fc0_output",
        "act_output#3",
    )
    assert [block.parameters for block in run.blocks] == [16] * 3


def test_numbers_after_an_unknown_operator_are_unknown():
    x = dense("fc", apply("Mystery", "odd", variable("data")), 4)
    last = list_blocks(view_of(model_of(x)), (1, 4))[-1]
    assert (last.parameters, last.multiply_adds) == (None, None)


def test_a_loss_of_unknown_shape_hides_no_multiply_adds():
    scores = apply("Reshape", "scores", dense("fc", variable("data"), 4), shape=(2, -1, 2))
    loss = apply("CTCLoss", "loss", scores, variable("label"))
    layers = model_of(loss).layers(shape=(1, 3))
    assert layers[2].shape is None
    assert [layer.multiply_adds for layer in layers[:3]] == [12, 0, 0]

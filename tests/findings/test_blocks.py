"""The finder of stages, blocks and units."""

import random
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import count, pairwise

import pytest

import mxinspect
from benchmarks.networks import Net, resnet50
from mxinspect.findings.blocks.finder import find_structure
from mxinspect.findings.blocks.tree import Group
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.graph.graph import Graph
from mxinspect.graph.inference import infer_shapes
from mxinspect.graph.node import Entry
from mxinspect.inspection.layers import infer_layer_shapes
from mxinspect.model import view_of
from tests.networks import apply, variable

NUMBERS = count()


def layer(op, *inputs, **attrs):
    return apply(op, f"n{next(NUMBERS)}", *inputs, **attrs)


def new_variable():
    return variable(f"v{next(NUMBERS)}")


def conv(x, width=8, stride=1, weight=None):
    settings = {"kernel": (1, 1), "stride": (stride, stride), "num_filter": width, "no_bias": True}
    return layer("Convolution", x, weight or new_variable(), **settings)


def unit(x, width=8, stride=1):
    return layer("relu", conv(x, width, stride))


def residual(x, op="relu", **attrs):
    return layer("elemwise_add", conv(layer(op, conv(x), **attrs)), x)


def repeat(times, block, x):
    for _ in range(times):
        x = block(x)
    return x


def members(part):
    return part.nodes if isinstance(part, Group) else [part]


def groups(root):
    yield root
    for child in root.children:
        if isinstance(child, Group):
            yield from groups(child)


def runs(root):
    return [group.repeats for group in groups(root) if group.repeats > 1]


def spell_out(block, shapes):
    """A block's operators, settings, inner wiring and shapes."""
    places = {node: index for index, node in enumerate(block.nodes)}
    outside = {}
    return [
        (
            node.op,
            node.operator.settings,
            [
                (places[e.node], e.output)
                if e.node in places
                else outside.setdefault(e, len(outside))
                for e in node.inputs
            ],
            [shapes.get(entry) for entry in node.inputs],
        )
        for node in block.nodes
    ]


def find_checked(graph, shapes=None):
    """Find the structure, and check all that is promised of every tree."""
    shapes = shapes or {}
    root = find_structure(graph, shapes)
    assert root.nodes == [node for node in graph.nodes if node.operator]
    found = list(groups(root))
    assert len({group.name for group in found}) == len(found)
    assert all(group.name for group in found)
    for group in found:
        assert len(group.children) > 1 or len(root.nodes) < 2
        # If the children of every group are in a topological order, no folding makes a cycle.
        places = {n: index for index, child in enumerate(group.children) for n in members(child)}
        assert all(places.get(e.node, -1) <= places[n] for n in places for e in n.inputs)
        if group.repeats == 1:
            assert len(group.children) <= 35
            continue
        assert group.repeats == len(group.children)
        for before, after in pairwise(group.children):
            assert spell_out(before, shapes) == spell_out(after, shapes)
            assert {e.node for node in after.nodes for e in node.inputs} & set(before.nodes)
    return root


def structure_of(*heads, **shapes):
    graph = Graph(heads)
    return find_checked(graph, infer_shapes(graph, shapes) if shapes else {})


def build_random_graph(seed):
    """Mix repeated motifs with wires that go anywhere, shared weights and extra outputs."""
    rng = random.Random(seed)
    values = [variable("data"), variable("mask")]
    shared = new_variable()

    def make_motif():
        """Return a block with random wiring, which is the same each time that it is applied."""
        side, tap_chance = rng.choice(values), rng.choice([0, 0, 0.3])
        steps = [(rng.randrange(9), rng.random(), rng.random()) for _ in range(rng.randint(1, 7))]

        def motif(x):
            made = [x]
            for choice, first, second in steps:
                a = made[-1] if first < 0.7 else made[int(second * len(made))]
                b = made[int(first * len(made))]
                options = [
                    lambda a=a: conv(a),
                    lambda a=a: conv(a, stride=2),
                    lambda a=a: conv(a, weight=shared),
                    lambda a=a: conv(a, weight=layer("abs", new_variable())),
                    lambda a=a: layer("relu", a),
                    lambda a=a: Entry(layer("split", a, num_outputs=2).node, 1),
                    lambda a=a, b=b: layer("elemwise_add", a, b),
                    lambda a=a, b=b: layer("Mystery", b, a, layer("_zeros", shape=(1,))),
                    lambda a=a: layer("elemwise_mul", a, layer("abs", side)),
                ]
                made.append(options[choice]())
                if rng.random() < tap_chance:
                    values.append(made[-1])
            return made[-1]

        return motif

    for _ in range(rng.randint(1, 25)):
        x = values[-1] if rng.random() < 0.7 else rng.choice(values)
        values.append(repeat(rng.choice([1, 1, 2, 5]), make_motif(), x))
        if rng.random() < 0.2:
            values.append(layer("add_n", *rng.choices(values, k=3), num_args=3))
    heads = [values[-1], *rng.choices(values, k=rng.choice([0, 2, 40]))]
    return Graph(tuple(dict.fromkeys(rng.sample(heads, len(heads)))))


def test_random_graphs_give_valid_trees():
    roots = [find_checked(build_random_graph(seed)) for seed in range(120)]
    assert sum(bool(runs(root)) for root in roots) > 40


def test_folding_any_blocks_makes_no_cycle():
    def fold(part, rng):
        if isinstance(part, Group) and rng.random() < 0.6:
            return [box for child in part.children for box in fold(child, rng)]
        return [part]

    for seed in range(20):
        rng, root = random.Random(seed), find_structure(build_random_graph(seed), {})
        boxes = [box for child in root.children for box in fold(child, rng)]
        owners = {node: box for box in boxes for node in members(box)}
        sources = {
            box: {owners.get(e.node, box) for node in members(box) for e in node.inputs} - {box}
            for box in boxes
        }
        assert len(list(TopologicalSorter(sources).static_order())) == len(boxes)


def test_graphs_with_one_operator_or_none():
    data = variable("data")
    assert structure_of(data).children == ()
    assert len(structure_of(layer("relu", data)).children) == 1


def test_a_resnet_has_stages_whose_blocks_are_whole_forks():
    graph = Graph((resnet50(Net(), variable("data")),))
    root = find_checked(graph)
    assert (len(root.children), runs(root)) == (6, [2, 3, 5, 2])
    for group in groups(root):
        readers = {reader for node in group.nodes[:-1] for reader in graph.readers[node]}
        assert readers <= set(group.nodes)


@pytest.mark.parametrize(
    "other",
    [
        lambda x: residual(x, "Mystery", level=2),
        lambda x: layer("elemwise_add", conv(layer("Mystery", conv(x, 4), level=1)), x),
        lambda x: layer("elemwise_add", x, conv(layer("Mystery", conv(x), level=1))),
    ],
    ids=["setting", "width", "wiring"],
)
def test_a_block_that_differs_ends_a_run(other):
    def usual(x):
        return residual(x, "Mystery", level=1)

    x = repeat(3, usual, other(repeat(2, usual, conv(variable("data")))))
    assert runs(structure_of(x)) == [2, 3]


@pytest.mark.parametrize("shapes", [{}, {"data": (1, 3, 8, 8)}], ids=["unknown", "known"])
def test_equal_settings_with_other_weight_shapes_are_not_a_run(shapes):
    assert runs(structure_of(repeat(4, unit, variable("data")), **shapes)) == [3]
    dense = repeat(6, lambda x: layer("Concat", x, unit(x), num_args=2), variable("data"))
    root = structure_of(dense, **shapes)
    assert (runs(root), [len(block.nodes) for block in root.children]) == ([], [3] * 6)


def test_blocks_may_share_a_side_input():
    mask = layer("sigmoid", variable("mask"))

    def block(x):
        return layer("elemwise_add", conv(layer("elemwise_mul", conv(x), layer("abs", mask))), x)

    assert runs(structure_of(repeat(5, block, conv(variable("data"))))) == [5]


def test_the_steps_of_an_unrolled_network_are_a_run():
    weight, state, outputs = new_variable(), variable("state"), []
    for step in range(20):
        state = layer("elemwise_add", conv(state, weight=weight), variable(f"data{step}"))
        outputs.append(state := layer("tanh", state))
    assert runs(structure_of(layer("Concat", *outputs, num_args=20))) == [20]


def build_u_net(levels):
    x, skips = variable("data"), []
    for _ in range(levels):
        skips.append(x := unit(unit(x, 4, stride=2)))
    for skip in reversed(skips[:-1]):
        up = layer("UpSampling", x, scale=2, sample_type="nearest", num_args=1)
        x = unit(unit(layer("Concat", up, skip, num_args=2), 4))
    return x


def test_the_long_skips_of_a_u_net_do_not_nest_its_stages():
    root = structure_of(build_u_net(5))
    assert max(len(members(child)) for child in root.children) < len(root.nodes) / 4


def build_nested_skips(levels):
    skips = [variable("data")]
    for _ in range(levels):
        skips.append(layer("relu", skips[-1]))
    x = skips.pop()
    while skips:
        x = layer("elemwise_add", x, skips.pop())
    return x


def build_wide_fork(width):
    x = layer("relu", variable("data"))
    return layer("add_n", *(layer("abs", x) for _ in range(width)), num_args=width)


@pytest.mark.parametrize(
    "build",
    [
        lambda: repeat(3000, lambda x: layer("relu", x), variable("data")),
        lambda: repeat(1000, residual, variable("data")),
        lambda: build_nested_skips(700),
        lambda: build_u_net(300),
        lambda: build_wide_fork(3000),
    ],
    ids=["chain", "blocks", "nested", "u-net", "wide"],
)
def test_large_graphs_give_shallow_trees(build):
    def measure_depth(part):
        return 1 + max(map(measure_depth, part.children)) if isinstance(part, Group) else 0

    assert measure_depth(structure_of(build())) < 25


CORPUS_RUNS = {
    "trained/mobilefacenet-y1/model": [4, 6, 2],
    "symbols/insightface-r100": [2, 12, 29, 2],
    "symbols/bert-qa": [12],
    "symbols/sockeye-transformer-custom": [6, 6],
    "symbols/retinaface-r50": [2, 3, 5, 2],
    "symbols/ssd-resnet50-sagemaker-train": [2, 3, 5, 2],
    "symbols/ssd512-vgg16-gluoncv": [2, 2, 3],
    "symbols/shufflenet-v2-antispoof": [3, 7, 3],
    "symbols/densenet121": [],
    "trained/ocr-lstm-warpctc/model": [30],
    "trained/cnocr-densenet-gru/cnocr-v1.2.0-densenet-lite-gru": [],
}


def load_with_shapes(corpus, name):
    view = view_of(mxinspect.load(corpus / f"{name}-symbol.json"))
    return view.graph, infer_layer_shapes(view, find_inputs(view.checkpoint, None))


@pytest.mark.parametrize("name", CORPUS_RUNS)
def test_real_models_have_their_runs_whatever_their_names(corpus, name):
    graph, shapes = load_with_shapes(corpus, name)
    assert runs(find_checked(graph, shapes)) == CORPUS_RUNS[name]
    nameless = graph.rewrite_nodes(lambda node: replace(node, name=f"n{next(NUMBERS)}"))
    twins = dict(zip(graph.nodes, nameless.nodes, strict=True))
    moved = {Entry(twins[node], output): shape for (node, output), shape in shapes.items()}
    assert runs(find_checked(nameless, moved)) == CORPUS_RUNS[name]


def test_blocks_are_named_after_their_layers(corpus):
    root = find_structure(*load_with_shapes(corpus, "symbols/insightface-r100"))
    assert [x.name for x in root.children] == "stem stage1 stage2 stage3 stage4 head".split()
    assert [x.name for x in root.children[3].children] == ["stage3_unit1", "stage3_unit2-30"]
    bert = find_structure(*load_with_shapes(corpus, "symbols/bert-qa"))
    assert {f"transformer{index}" for index in range(12)} <= {x.name for x in groups(bert)}


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("symbols/ssd512-vgg16-gluoncv", "convpredictor0-12 ssdanchorgenerator0-6 box_nms0"),
        ("symbols/ssd512-vgg16-gluoncv", "multiperclassdecoder0 normalizedboxcenterdecoder0"),
        ("symbols/ssd-resnet50-sagemaker-train", "multi_feat_2 multibox_cls_pred"),
        ("symbols/bert-qa", "position transformer0_multiheadattentioncell0_query-key"),
        ("trained/cnocr-densenet-gru/cnocr-v1.2.0-densenet-lite-gru", "stage1-conv1 gru0"),
    ],
)
def test_groups_are_named_after_what_matters_in_them(corpus, model, names):
    root = find_structure(*load_with_shapes(corpus, model))
    assert set(names.split()) <= {group.name for group in groups(root)}


def test_layers_that_prepare_weights_are_one_group():
    pieces = [layer("abs", new_variable()) for _ in range(4)]
    weight = layer("add_n", *pieces, layer("_zeros", shape=(1,)), num_args=5)
    reader = conv(variable("data"), weight=weight)
    constant, prepared, last = structure_of(reader).children
    assert (constant.op, prepared.name, len(prepared.nodes)) == ("_zeros", "weights", 5)
    assert last is reader.node


def test_a_relu6_of_two_scalar_operators_is_in_its_unit():
    def build_unit(x, width):
        clipped = layer("_maximum_scalar", conv(x, width), scalar=0)
        return layer("_minimum_scalar", clipped, scalar=6)

    root = structure_of(build_unit(build_unit(variable("data"), 4), 8))
    assert [len(child.nodes) for child in root.children] == [3, 3]


def test_a_tap_in_the_first_block_does_not_divide_its_stage():
    x = unit(variable("data"))
    tap = unit(x)
    first = layer("elemwise_add", conv(tap, stride=2), conv(x, stride=2))
    end, head = repeat(3, residual, first), conv(tap)
    stage = structure_of(end, head).children[1]
    assert {first.node, end.node} <= set(stage.nodes)
    # The head is computed before the rest of the stage here, so it would come before its source.
    structure_of(first, head, end)
    structure_of(head, end)

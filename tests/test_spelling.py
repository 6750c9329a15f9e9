"""Messages name flags on the command line, and arguments in Python."""

import ast
import inspect
import re

import pytest

import mxinspect
from mxinspect.spelling import format_argument, has_option, option, running_command
from tests.advice import FLAG, FLAGS, assert_advice_can_be_followed
from tests.support import ROOT, SAMPLES

ALL_FLAGS = set().union(*FLAGS.values())
SOURCES = sorted(set(ROOT.glob("mxinspect/**/*.py")) - set(ROOT.glob("mxinspect/cli/*.py")))


@pytest.mark.parametrize(
    ("given", "flag", "argument"),
    [
        (["--batch-size"], "--batch-size", "`batch_size`"),
        (["--pool", "avg"], "--pool avg", "pool='avg'"),
        (["--overwrite", True], "--overwrite", "overwrite=True"),
        (["--no-winograd"], "--no-winograd", "winograd=False"),
        (["--rgb"], "--rgb", "Preprocess(bgr=False)"),
        (["--size"], "--size", "`Preprocess.size`"),
        (["--layer", "fc*"], "--layer 'fc*'", "layers='fc*'"),
        (["--shape", (1, 3)], "--shape 1,3", "shape=(1, 3)"),
        (["--shape", {"data": ...}], "--shape data=...", "shape={'data': ...}"),
    ],
)
def test_an_option_is_spelled_for_its_reader(given, flag, argument):
    with running_command(frozenset()):
        assert option(*given) == flag
    assert option(*given) == argument


def test_only_a_command_can_lack_an_option():
    with running_command(frozenset(["--layer"])):
        assert (has_option("--layer"), has_option("--pool")) == (True, False)
    assert has_option("--pool")


def test_one_mistake_is_worded_for_each_interface(cli, demo, tmp_path):
    (output := tmp_path / "rows.h5").write_text("notes")
    assert "--overwrite" in cli("extract", "model-0000", SAMPLES, "-o", output).err
    with pytest.raises(mxinspect.OutputError, match="overwrite=True"):
        mxinspect.extract(demo, SAMPLES, "fc7", output)


def test_advice_for_another_command_must_name_it():
    assert_advice_can_be_followed(["evaluate"], "Run `extract --pool avg` first.")
    with pytest.raises(AssertionError, match="evaluate lacks"):
        assert_advice_can_be_followed(["evaluate"], "Pass --pool avg.")


def iter_texts(node):
    """Yield each string outside a docstring. An f-string has {} in place of its values."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            getattr(x, "value", "") if isinstance(x, ast.Constant) else "{}" for x in node.values
        )
        children = [x for x in node.values if not isinstance(x, ast.Constant)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
        children = []
    else:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        children = [] if is_docstring else ast.iter_child_nodes(node)
    for child in children:
        yield from iter_texts(child)


@pytest.mark.parametrize("package", sorted({x.relative_to(ROOT).parts[1] for x in SOURCES}))
def test_the_library_names_a_flag_only_through_option_or_in_a_quoted_command(package):
    sentences = [
        f"{path.name}: {text}"
        for path in SOURCES
        if path.relative_to(ROOT).parts[1] == package
        for text in iter_texts(ast.parse(path.read_text("utf-8")))
        if text not in ALL_FLAGS
        and ALL_FLAGS.intersection(FLAG.findall(re.sub(r"`mxinspect [^`]*(`|$)", "", text)))
    ]
    assert not sentences


def test_each_option_in_a_message_is_a_real_flag_and_a_real_argument():
    public = [getattr(mxinspect, name) for name in mxinspect.__all__]
    functions = [x for x in public if inspect.isfunction(x)]
    functions += [f for x in public if inspect.isclass(x) for f in vars(x).values()]
    arguments = {
        name for x in functions if inspect.isfunction(x) for name in inspect.signature(x).parameters
    }
    arguments |= {
        *mxinspect.PredictOptions.__annotations__,
        *mxinspect.SearchOptions.__annotations__,
    }
    calls = [
        node
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "option"
    ]
    named = [call for call in calls if isinstance(call.args[0], ast.Constant)]
    assert named
    for call in named:
        flag, keywords = call.args[0].value, {x.arg: x.value.value for x in call.keywords}
        *_, argument, _value = re.findall(r"\w+", format_argument(flag, 1, **keywords))
        assert flag in ALL_FLAGS
        assert argument in arguments


def test_python_advice_names_only_arguments_of_the_function_that_was_called(demo, tmp_path, caplog):
    with pytest.raises(mxinspect.InputError):
        mxinspect.evaluate(demo, tmp_path / "pairs.txt")
    assert "Choose another with `layer`." in caplog.text
    with pytest.raises(mxinspect.DeviceError) as caught:
        mxinspect.verify(demo, device="cuda:7")
    assert "allow_soft_placement" not in str(caught.value)
    with pytest.raises(mxinspect.DeviceError, match="allow_soft_placement"):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "a.h5", gpus=[7])

    (listed := tmp_path / "list.txt").write_text("gone/a.png\n")
    with pytest.raises(mxinspect.InputError, match="`root`"):
        mxinspect.extract(demo, listed, "fc7", tmp_path / "a.h5")
    with mxinspect.Extractor(demo) as extractor, pytest.raises(mxinspect.InputError) as caught:
        extractor.embed(listed)
    assert "`root`" not in str(caught.value)

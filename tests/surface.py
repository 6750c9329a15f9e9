"""The public surface as a set of lines: names, signatures, flags and JSON keys.

To record a release, run this file with that release installed:
    python tests/surface.py > tests/fixtures/COMMIT/surface.txt
"""

import dataclasses
import inspect
import io
import json
import pickle
import shutil
import tempfile
import typing
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import h5py
import typer

import mxinspect
from mxinspect.cli.app import app
from mxinspect.cli.main import main

MODELS = Path(__file__).parent.parent / "models"
FACES = Path(__file__).parent / "fixtures/86ae135"
PROTOCOLS = {"__enter__", "__exit__", "__getitem__", "__contains__", "__len__", "_repr_html_"}
PRINT_JSON = [
    *(f"{command} model" for command in ("info", "layers", "params", "verify")),
    "params other",
    "diff model other",
    "evaluate model pairs.bin",
    "devices",
    "info out.h5",
    "predict model samples/0/002.png broken.png",
    "predict values samples/0/002.png",
    "predict detector photos/001.png",
    "search out.h5 samples/0/002.png",
    "score out.h5",
]


def parameters(owner, function):
    for place, found in enumerate(inspect.signature(function).parameters.values()):
        if found.name == "self":
            continue
        if found.kind in (found.POSITIONAL_ONLY, found.POSITIONAL_OR_KEYWORD):
            yield f"{owner}({found.name}) is argument {place}"
        default = "" if found.default is found.empty else f" = {found.default!r}"
        yield f"{owner}({found.name})"
        yield f"{owner}({found.name}{default})"


def members(owner, kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    keywords = kind.__annotations__ if typing.is_typeddict(kind) else ()
    own = [base for base in kind.__mro__ if base.__module__.startswith("mxinspect")]
    for name in {*fields, *keywords}.union(*map(vars, own)):
        if not name.startswith("_") or name in PROTOCOLS:
            yield f"{owner}.{name}"
            if inspect.isfunction(method := getattr(kind, name, None)) and name[0] != "_":
                yield from parameters(f"{owner}.{name}", method)


def library():
    for name in mxinspect.__all__:
        yield name
        found = getattr(mxinspect, name)
        if inspect.isclass(found):
            yield from members(name, found)
        if callable(found) and not (inspect.isclass(found) and issubclass(found, Exception | dict)):
            yield from parameters(name, found)

    model = mxinspect.load("model")
    comparison = mxinspect.verify(model)
    results = {
        "layers()[0]": model.layers()[0],
        "extract()": mxinspect.extract(model, "samples", "fc7", "out.h5"),
        "evaluate()": mxinspect.evaluate(model, "pairs.bin"),
        "verify()": comparison,
        "verify().differences[0]": comparison.differences[0],
    }
    for name, result in results.items():
        yield from members(name, type(result))
    with h5py.File("out.h5") as file:
        yield from (f"output /{name}" for name in file)
        yield from (f"output @{name}" for name in file.attrs)
        for name in ("preprocessing", "postprocessing"):
            yield from keys(f"output @{name} ", json.loads(file.attrs[name]))


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        positional = [p for p in command.params if p.param_type_name == "argument"]
        for place, found in enumerate(positional):
            yield f"mxinspect {name}: argument {place} is {found.metavar}"
        for found in command.params:
            if found not in positional:
                form = "switch" if found.is_flag else "repeated" if found.multiple else "value"
                for spelling in (*found.opts, *found.secondary_opts):
                    yield f"mxinspect {name} {spelling}: {form}, default {found.default}"


def keys(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)


def printed():
    for line in PRINT_JSON:
        with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
            main([*line.split(), "--json"])
        command, output = line.split()[0], text.getvalue()
        documents = output.splitlines() if command in ("predict", "search") else [output]
        prefix = f"mxinspect {command} --json "
        found = (key for each in documents for key in keys(prefix, json.loads(each)))
        yield from (key for key in found if ".gpus[]" not in key)


def surface():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(MODELS, ".", dirs_exist_ok=True)
        # A second model, with one setting changed and one weight renamed.
        symbol = Path("model-symbol.json").read_text().replace('"33.3"', '"30"')
        Path("other-symbol.json").write_text(symbol)
        weights = Path("model-0000.params").read_bytes().replace(b"fc8_bias", b"fc9_bias")
        Path("other-0000.params").write_bytes(weights)
        images = [path.read_bytes() for path in sorted(Path("samples").glob("[01]/*"))]
        Path("pairs.bin").write_bytes(pickle.dumps((images, [True, False] * 5)))
        Path("broken.png").touch()
        mxinspect.export(mxinspect.load("model"), "values", "fc7")
        shutil.copytree(FACES / "photos", "photos")
        for path in FACES.glob("detector-*"):
            shutil.copy(path, ".")
        return {*library(), *flags(), *printed()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")

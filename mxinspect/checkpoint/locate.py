"""Finding a model's files from the name that a user gives."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from mxinspect.checkpoint.documents import starts_like_json
from mxinspect.checkpoint.sidecars import HYPERPARAMETERS
from mxinspect.errors import CheckpointError, UsageError, abridge, did_you_mean
from mxinspect.files import expand_home
from mxinspect.ndarrays.contents import File, reading
from mxinspect.notices import log
from mxinspect.signatures import (
    NDARRAYS,
    PARQUET,
    ZIP,
    has_image_signature,
    has_safetensors_signature,
)
from mxinspect.spelling import has_option, option

_SYMBOL = "-symbol.json"
_MXNET_WEIGHTS = (".params", ".nd")
_WEIGHTS = (*_MXNET_WEIGHTS, ".npz", ".npy")
_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".zip", ".mar", ".model")
_SAGEMAKER, _SAGEMAKER_CHECKPOINT = "model_algo-1", "model_best.params"
_SYNSETS = ("synset.txt", "synset_words.txt")

_Folder = dict[str, File]
"""The files of one folder, by name."""


@dataclass(frozen=True)
class ModelFiles:
    """The files of one model. At least one of `symbol` and `params` is set."""

    symbol: File | None
    params: File | None
    sidecar: File | None = None
    synset: File | None = None
    is_alone: bool = True
    """Whether the folder holds no other model that the synset might belong to."""


def locate_model(model: str, epoch: int | None = None, params: Path | None = None) -> ModelFiles:
    """Return the files of the model that a prefix, a file, a folder or an archive names."""
    if params and not os.path.isfile(params):  # noqa: PTH113 (pathlib raises on odd names)
        raise CheckpointError(f"There is no weights file {params}.")
    if not model:
        raise UsageError("The model's name is empty.")
    finder = _ModelFinder(epoch, File(params) if params else None)
    path = expand_home(model)
    is_bare = len(path.parts) == 1 and not model.startswith(".")
    try:
        if model.endswith(("/", os.sep)) and path.is_dir():
            return finder.find_in_folder(path)
        for candidate in [path, "models" / path] if is_bare else [path]:
            if files := finder.find_by_name(candidate):
                return files
        raise CheckpointError(_describe_missing_model(model, path, is_bare))
    except OSError as error:
        raise CheckpointError(f"Cannot open {model}: {error.strerror}.") from None


def find_only_checkpoint() -> str:
    """Return the prefix of the only checkpoint in the current folder, or else in ./models."""
    for folder in (Path(), Path("models")):
        found = _list_prefixes(folder)
        if len(found) == 1:
            return found[0]
        if found:
            raise CheckpointError(f"There are several models here. Name one of {abridge(found)}.")
    raise CheckpointError("There is no *-symbol.json in this folder or in ./models. Name a model.")


@dataclass(frozen=True)
class _ModelFinder:
    """Finds a model's files, with the epoch or weights file that the user asked for."""

    epoch: int | None
    params: File | None

    def find_by_name(self, path: Path) -> ModelFiles | None:
        """Return the model that `path` names, with or without an epoch at its end, or None."""
        # A whole prefix comes first: resnet-50 is more likely a model than epoch 50 of resnet.
        if files := self.find_by_exact_path(path):
            return files
        numbered = re.fullmatch(r"(.+?)(?:-([0-9]{1,18})(?:\.params)?|, ?([0-9]{1,18}))", path.name)
        if not numbered:
            return None
        prefix, epoch = path.parent / numbered[1], int(numbered[2] or numbered[3])
        if numbered[3] or Path(f"{prefix}{_SYMBOL}").is_file():
            if self.epoch not in (None, epoch):
                raise UsageError(f"{path} names epoch {epoch}, but you asked for {self.epoch}.")
            return replace(self, epoch=epoch).find_by_exact_path(prefix)
        weights = Path(f"{path}.params")
        return self._find_from_file(weights) if weights.is_file() else None

    def find_in_folder(self, path: Path) -> ModelFiles:
        files = _list_model_files(path).values()
        # SageMaker's model may lie beside the archive that it was unpacked from.
        zipped = [file for file in files if _is_sagemaker_zip(file)]
        archives = [file for file in files if file.name.endswith(_ARCHIVES)] or zipped
        if len(archives) == 1 and not any(f.name.endswith((_SYMBOL, *_WEIGHTS)) for f in files):
            return self._find_from_file(archives[0].path)
        others = [file for file in files if file not in archives + zipped]
        if len(archives) > 1 and not (_list_symbols(others) or _list_weights(others)):
            names = abridge(str(file.path) for file in archives)
            raise CheckpointError(f"{path} holds several archives. Name one of {names}.")
        return self._find_only_model(others, path)

    def find_by_exact_path(self, path: Path) -> ModelFiles | None:
        symbol = Path(f"{path}{_SYMBOL}")
        if symbol.is_file():
            return self.find_from_symbol(File(symbol), _list_model_files(symbol.parent))
        if path.is_dir():
            return self.find_in_folder(path)
        return self._find_from_file(path) if path.is_file() else None

    def _find_from_file(self, path: Path) -> ModelFiles:
        file, folder = File(path), _list_model_files(path.parent)
        if path.name.endswith(".json"):
            return self.find_from_symbol(file, folder)
        with reading(file) as content:
            is_weights = path.name.endswith(_WEIGHTS) or content[:8] == NDARRAYS
        if has_safetensors_signature(content) or path.name.endswith(".safetensors"):
            # It may hold only some arrays, or PyTorch's, so no symbol beside it is its partner.
            return self._find_from_weights(file, {})
        if is_weights:
            return self._find_from_weights(file, folder)

        from mxinspect.checkpoint.unpacking import is_archive, unpack_model_files  # slow to import

        if not (is_archive(content) or path.name.endswith(_ARCHIVES)):
            if not starts_like_json(content):
                raise CheckpointError(_describe_other_file(path, bytes(content[:512])))
            return self.find_from_symbol(file, folder)
        files = self._find_only_model(unpack_model_files(file), path)
        beside = folder.get(f"{path.name.partition('.')[0]}-shapes.json")
        files = replace(files, sidecar=files.sidecar or (beside if files.symbol else None))
        return files if files.synset else _attach_synset(files, path.name.partition(".")[0], folder)

    def _find_from_weights(self, weights: File, folder: _Folder) -> ModelFiles:
        stem = weights.name.rpartition(".")[0]
        prefix, _, suffix = stem.rpartition("-")
        if self.epoch is not None and not (suffix.isdecimal() and int(suffix) == self.epoch):
            raise UsageError(f"{weights} is not epoch {self.epoch}. Name the model by its prefix.")
        for name in (f"{stem}{_SYMBOL}", f"{prefix}{_SYMBOL}", f"{stem}.json"):
            if name in folder:
                finder = _ModelFinder(None, self.params or weights)
                return finder.find_from_symbol(folder[name], folder)
        return _attach_synset(
            ModelFiles(None, self.params or weights, folder.get(HYPERPARAMETERS)), stem, folder
        )

    def _find_only_model(self, files: list[File], place: Path) -> ModelFiles:
        symbols, weights = _list_symbols(files), _list_weights(files)
        if not symbols and not self.params:
            weights = _prefer_sagemaker_model(files, weights)
        candidates = symbols or weights
        if not candidates:
            raise CheckpointError(
                f"{place} holds no MXNet model: it has no symbol file and no .params file."
            )
        if len(candidates) > 1:
            raise CheckpointError(_describe_several_models(place, candidates))
        if not symbols:
            others = {
                file.name: file
                for file in files
                if file.name.endswith((*_SYNSETS, HYPERPARAMETERS))
            }
            return self._find_from_weights(weights[0], others)

        home = posixpath.dirname(symbols[0].member)
        folder = {file.name: file for file in files if posixpath.dirname(file.member) == home}
        found = self.find_from_symbol(symbols[0], folder)
        if found.params is None and len(weights) == 1:
            advice = f" Override it with {option('--params')}." if has_option("--params") else ""
            log.warning("Using %s as the weights, which is a guess.%s", weights[0], advice)
            return replace(found, params=weights[0])
        return found

    def find_from_symbol(self, symbol: File, folder: _Folder) -> ModelFiles:
        """Return a symbol file with the weights, sidecar and synset that lie beside it."""
        prefix = symbol.name.removesuffix(_SYMBOL).removesuffix(".json")
        sidecars = [f"{prefix}-shapes.json"]
        if sum(name.endswith(_SYMBOL) for name in folder) <= 1:  # no other model could own these
            sidecars += ["model-shapes.json", "signature.json", HYPERPARAMETERS]
        sidecar = next((folder[name] for name in sidecars if name in folder), None)
        weights = self.params or self._find_epoch_weights(prefix, symbol, folder)
        return _attach_synset(ModelFiles(symbol, weights, sidecar), prefix, folder)

    def _find_epoch_weights(self, prefix: str, symbol: File, folder: _Folder) -> File | None:
        """Return the weights file of the requested epoch, or of the latest if none was given."""
        pattern = re.compile(re.escape(prefix) + r"-([0-9]{1,18})\.params")
        epochs = {int(m[1]): folder[name] for name in folder if (m := pattern.fullmatch(name))}
        if self.epoch is None:
            return epochs[max(epochs)] if epochs else folder.get(f"{prefix}.params")
        if self.epoch not in epochs:
            others = f"It has these epochs: {_format_ranges(epochs)}"
            if not epochs:
                others = f"There is no {prefix}-NNNN.params beside it"
            raise CheckpointError(f"{symbol} has no weights for epoch {self.epoch}. {others}.")
        return epochs[self.epoch]


def _list_symbols(files: list[File]) -> list[File]:
    """Return the symbol files, judged by their names or else by their content."""
    named = [file for file in files if file.name.endswith(_SYMBOL)]
    return named or [file for file in files if _looks_like_symbol(file)]


def _list_weights(files: list[File]) -> list[File]:
    """Return the parameter files, judged by their names or else by their content."""
    named = [file for file in files if file.name.endswith(_MXNET_WEIGHTS)]
    return named or [f for f in files if _has_no_extension(f) and _looks_like_weights(f)]


def _is_sagemaker_zip(file: File) -> bool:
    """Return whether a file is SageMaker's model as a zip, which has no extension."""
    return file.name == _SAGEMAKER and bytes(file.content()[:4]) in ZIP


def _describe_several_models(place: Path, models: list[File]) -> str:
    if not models[0].member:
        names = [str(file.path) for file in models]
        return f"{place} holds several models. Name one of {abridge(names)}."
    # A model in an inner archive has no path of its own once the outer one is unpacked.
    names = sorted({file.outer_member or file.member for file in models})
    choice = f"one of {abridge(names)}" if len(names) > 1 else names[0]
    return f"{place} holds several models. Unpack it and name {choice}."


def _describe_other_file(path: Path, head: bytes) -> str:
    """Return the message for a file that is no symbol, no parameter file and no archive."""
    if has_image_signature(head):
        finding = "is an image, not a model"
    elif head.startswith(PARQUET):
        finding = "is a Parquet table, not a model"
    elif path.suffix.lower() in (".csv", ".tsv"):
        finding = "is a table, not a model"
    else:
        finding = "is not an MXNet model"
    advice = "Name a symbol file, a .params file, or their folder or archive."
    return f"Cannot read {path}: it {finding}. {advice}"


def _prefer_sagemaker_model(files: list[File], weights: list[File]) -> list[File]:
    """Return the model of a segmentation job, which also leaves a checkpoint, or else `weights`."""
    models = [file for file in files if file.name == _SAGEMAKER and _looks_like_weights(file)]
    if len(models) != 1 or [file.name for file in weights] != [_SAGEMAKER_CHECKPOINT]:
        return weights
    unpack = "unpack the archive and " if models[0].member else ""
    log.warning("Using %s. To use %s, %sname that file.", models[0], _SAGEMAKER_CHECKPOINT, unpack)
    return models


def _attach_synset(files: ModelFiles, prefix: str, folder: _Folder) -> ModelFiles:
    if own := folder.get(f"{prefix}-synset.txt"):
        return replace(files, synset=own)
    kinds = (
        (_SYMBOL,) if files.symbol and not files.symbol.member else (*_MXNET_WEIGHTS, *_ARCHIVES)
    )
    is_alone = sum(name.endswith(kinds) for name in folder) <= 1
    shared = next((folder[name] for name in _SYNSETS if name in folder), None)
    return replace(files, synset=shared, is_alone=is_alone)


def _list_model_files(folder: Path) -> _Folder:
    """List only the files that may belong to a model, because a folder of images can be huge."""
    with os.scandir(folder) as entries:
        names = [
            entry.name
            for entry in entries
            if entry.name.endswith((".json", *_WEIGHTS, *_ARCHIVES, *_SYNSETS, _SAGEMAKER))
            and not entry.name.startswith("._")
            and (entry.is_file() or (entry.is_symlink() and not entry.is_dir()))
        ]
    return {name: File(folder / name) for name in sorted(names)}


def _has_no_extension(file: File) -> bool:
    return not posixpath.splitext(file.name)[1]


def _looks_like_weights(file: File) -> bool:
    return file.content()[:8] == NDARRAYS


def _looks_like_symbol(file: File) -> bool:
    if not (file.name.endswith(".json") or _has_no_extension(file)):
        return False
    head = bytes(file.content()[:4096]).replace(b"\0", b"")
    return b'"nodes"' in head or b'"arg_nodes"' in head


def _list_prefixes(folder: Path) -> list[str]:
    symbols = (path for path in folder.glob(f"*{_SYMBOL}") if not path.name.startswith("._"))
    return sorted(str(path).removesuffix(_SYMBOL) for path in symbols)


def _describe_missing_model(model: str, path: Path, is_bare: bool) -> str:
    nearby = _list_prefixes(path.parent) + (_list_prefixes(Path("models")) if is_bare else [])
    advice = did_you_mean(str(path), nearby) or (
        f" These models exist: {abridge(nearby)}." if nearby else ""
    )
    where = " here or in ./models" if is_bare else ""
    return f"There is no model {model}: no file, folder or prefix{where} has that name.{advice}"


def _format_ranges(epochs: Iterable[int]) -> str:
    """Format epoch numbers as ranges, such as '1 to 3, 7'."""
    runs: list[list[int]] = []
    for epoch in sorted(epochs):
        if runs and runs[-1][-1] == epoch - 1:
            runs[-1][1:] = [epoch]
        else:
            runs.append([epoch])
    return abridge((" to ".join(map(str, run)) for run in runs), 30)

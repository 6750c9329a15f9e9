"""A port in PyTorch, run with the result of every torch function recorded."""

import inspect
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mxinspect.checks.ports.base import Port, PortValues
from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.pytorch.flags import limit_cpu_threads, set_math_flags
from mxinspect.errors import CheckpointError, UsageError
from mxinspect.notices import log
from mxinspect.types import Array, Arrays


class TorchPort(Port):
    def __init__(self, module: object, name: str, output_names: Sequence[str] = ()) -> None:
        if not isinstance(module, nn.Module):
            raise UsageError(f"A port must be a torch.nn.Module, not a {type(module).__name__}.")
        self.name, self.output_names, self._module = name, output_names, module
        if module.training:
            log.warning(
                "%s is in training mode. It is checked in eval mode, so call eval() before you "
                "use it.",
                name,
            )

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Run a Python file, and return the result of its `load()`, or else its only module."""
        with _report_errors_in(str(path)), ExitStack() as stack:
            sys.path.insert(0, folder := str(path.resolve().parent))  # as when Python runs a script
            stack.callback(sys.path.remove, folder)
            stack.callback(setattr, sys, "argv", sys.argv)
            sys.argv = [str(path)]
            names = runpy.run_path(str(path))
            has_load = getattr(names.get("load"), "__module__", None) == names["__name__"]
            modules = [names["load"]()] if has_load else _list_whole_modules(names)
        if len(modules) != 1:
            raise UsageError(
                f"{path} must define load(), which returns the network with its weights, or else "
                f"create exactly one torch.nn.Module at its top level. It creates {len(modules)}."
            )
        if modules[0] is None:
            raise UsageError(f"load() in {path} returns nothing. It must return the network.")
        outputs = names.get("OUTPUTS")  # as in our own exports
        return cls(modules[0], str(path), outputs if isinstance(outputs, list) else ())

    def run(self, tensors: Arrays, pixels: Array | None) -> PortValues:
        module, recorder = self._module, _Recorder(self._module)
        stored = chain(module.parameters(), module.buffers())
        like = next((x for x in stored if x.is_floating_point()), torch.empty(0))
        parameters = _list_parameter_names(module)[: len(tensors)]
        order = parameters if set(parameters) == set(tensors) else tensors
        inputs = [torch.tensor(tensors[name], device=like.device) for name in order]
        inputs = [x.to(like.dtype) if x.is_floating_point() else x for x in inputs]
        with ExitStack() as stack:
            for part in module.modules():
                stack.callback(setattr, part, "training", part.training)
            module.eval()
            stack.enter_context(set_math_flags(tf32=False, autotune=False))
            stack.enter_context(limit_cpu_threads(count_usable_cpus()))
            with _report_errors_in(self.name), torch.no_grad(), recorder.record():
                result = module(*inputs)
        outputs = _list_tensors(result)
        names = list(map(str, result)) if isinstance(result, Mapping) else self.output_names
        if len(names) != len(outputs):
            names = [f"output {number}" for number in range(len(outputs))]
        return PortValues(dict(zip(names, map(_to_array, outputs), strict=True)), recorder.values)


class _Recorder(TorchFunctionMode):
    """Keeps a copy of each function's results, named after the module that called it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.values: Arrays = {}
        self._paths = {part: path for path, part in module.named_modules()}
        self._callers, self._counts = [""], Counter[str]()

    @contextmanager
    def record(self) -> Iterator[None]:
        def enter(part: nn.Module, _: object) -> None:
            self._callers.append(self._paths.get(part, self._callers[-1]))

        def leave(*_: object) -> None:
            self._callers.pop()

        # Global hooks leave the user's module untouched, and TorchScript accepts no others.
        hooks = nn.modules.module
        with (
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave),
            self,
        ):
            yield

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        function = getattr(func, "__name__", "function").strip("_")
        for tensor in _list_tensors(result):
            if tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_complex()):
                name = f"{self._callers[-1] or 'forward'} ({function})"
                self._counts[name] += 1
                number = f" #{self._counts[name]}" if self._counts[name] > 1 else ""
                self.values[name + number] = _to_array(tensor)
        return result


def _list_whole_modules(names: Mapping[str, object]) -> list[nn.Module]:
    """Return the modules among a file's variables that are not part of another module."""
    modules = dict.fromkeys(x for x in names.values() if isinstance(x, nn.Module))
    parts = {part for module in modules for part in module.modules() if part is not module}
    return [module for module in modules if module not in parts]


def _list_parameter_names(module: nn.Module) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except ValueError:  # TorchScript has no Python signature
        return []


def _list_tensors(result: object) -> list[Tensor]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for each in result for tensor in _list_tensors(each)]
    return [result] if isinstance(result, Tensor) else []


def _to_array(tensor: Tensor) -> Array:
    """Return a copy, since a later function may change the tensor in place."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True).numpy()


@contextmanager
def _report_errors_in(name: str) -> Iterator[None]:
    """Turn any failure of the user's code into an error that says where it arose."""
    try:
        yield
    except (Exception, SystemExit) as error:  # an exit with status 0 must not pass for success
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" in line {x.lineno}" for x in frames if x.filename == name]
        cause = " ".join(traceback.format_exception_only(error)[-1].split())
        raise CheckpointError(f"{name} failed{''.join(lines[-1:])}: {cause}") from error

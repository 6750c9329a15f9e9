"""mxinspect's CPU engines against other runtimes: network only, fp32, one core, one ONNX graph.

    python -m benchmarks.peers [NETWORK...] [--rounds 9]

Needs a quiet machine, the mxnet extra, and `pip install --no-deps openvino MNN ncnn pnnx`.
Each peer is tried at several settings, and races at its best.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

import mxinspect
from benchmarks.measure import WORK
from benchmarks.networks import NETWORKS, checkpoint
from mxinspect.engines.base import LONG_JOB
from mxinspect.engines.network import Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.types import Array

BATCHES, MOST_ROWS = (1, 4, 8), 16
sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would report usage


@dataclass(frozen=True)
class Runner:
    settings: str
    rows: int
    run: Callable[[Array], Array]

    def rate(self, images: Array, seconds: float = 0.7) -> float:
        self.run(batch := images[: self.rows])
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            self.run(batch)
            done += len(batch)
        return done / (time.perf_counter() - start)


def ours(model: mxinspect.Model, layer: str, engine: str) -> Runner:
    network = Cut(view_of(model), layer).bind()
    resources = Resources(engine=engine, cpus=1)
    opened = choose_engine(network, "fp32", resources)(network, Precision(), "cpu", resources)
    opened.prepare_for(LONG_JOB)
    return Runner(opened.name, opened.batch_size, lambda x: opened.run({"data": x})[layer])


def openvino(path: Path, images: Array) -> Iterator[Runner]:
    import openvino

    core = openvino.Core()
    for rows in BATCHES:
        model = core.read_model(path)
        model.reshape(images[:rows].shape)
        settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        yield Runner(f"batch {rows}", rows, lambda x, r=request: r.infer([x], share_inputs=True)[0])


def mnn(path: Path, images: Array) -> Iterator[Runner]:
    """Through its extension modules, since its Python wrappers hold logging code."""
    import _mnncengine as engine

    converted = str(path.with_suffix(".mnn"))
    arguments = ["", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", converted]
    _quietly(sys.executable, "-c", f"import _tools; _tools.mnnconvert({arguments})")
    floats = engine.Halide_Type_Float, engine.Tensor_DimensionType_Caffe
    for rows in BATCHES:
        net = engine.Interpreter(converted)
        session = net.createSession({"numThread": 1, "precision": "high"})
        net.resizeTensor(net.getSessionInput(session), images[:rows].shape)
        net.resizeSession(session)

        def run(x: Array, net=net, session=session) -> Array:
            net.getSessionInput(session).copyFrom(engine.Tensor(x.shape, floats[0], x, floats[1]))
            net.runSession(session)
            output = net.getSessionOutput(session)
            result = np.empty(output.getShape(), np.float32)
            output.copyToHostTensor(
                host := engine.Tensor(result.shape, floats[0], result, floats[1])
            )
            return np.array(host.getNumpyData())

        yield Runner(f"batch {rows}", rows, run)


def ncnn(path: Path, images: Array) -> Iterator[Runner]:
    import ncnn

    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    _quietly(pnnx, path, f"inputshape={list(images[:1].shape)}".replace(" ", ""), "fp16=0")
    for winograd, sgemm in product((True, False), repeat=2):
        net = ncnn.Net()
        net.opt.num_threads, net.opt.use_vulkan_compute = 1, False
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_bf16_storage = False
        net.opt.use_winograd_convolution, net.opt.use_sgemm_convolution = winograd, sgemm
        net.load_param(str(path.with_suffix(".ncnn.param")))
        net.load_model(str(path.with_suffix(".ncnn.bin")))

        def run(x: Array, net=net) -> Array:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(x[0]).clone())
                return np.array(extractor.extract("out0")[1])[None]

        yield Runner(f"{winograd=}, {sgemm=}", 1, run)


def _quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def race(name: str, rounds: int) -> list[str]:
    spec, path = NETWORKS[name], WORK / name / "graph.onnx"
    model = mxinspect.load(checkpoint(name, WORK))
    mxinspect.export(model, path, spec.layer, overwrite=True)
    shape = MOST_ROWS, 3, spec.size, spec.size
    images = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    own = {
        "plain": ours(model, spec.layer, "onnxruntime"),
        "extras": ours(model, spec.layer, "auto"),
    }
    peers = {
        peer.__name__: max(peer(path, images), key=lambda runner: runner.rate(images, 1.5))
        for peer in (openvino, mnn, ncnn)
    }
    runners = own | peers
    rates = [{key: x.rate(images) for key, x in runners.items()} for _ in range(rounds)]
    typical = {key: median(each[key] for each in rates) for key in runners}
    best = max(peers, key=typical.__getitem__)

    expected = ours(model, spec.layer, "mxnet").run(images[:2])[0].ravel()
    cells = []
    for key, runner in runners.items():
        error = np.abs(runner.run(images[: runner.rows])[0].ravel() - expected).max()
        print(f"{name}, {key}: {runner.settings}", file=sys.stderr)
        cells.append(f"{typical[key]:.1f} ({error / np.abs(expected).max():.0e})")
    return cells + [f"**{median(x[key] / x[best] for x in rates):.2f}**" for key in own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(
        "| Network | Plain | With extras | OpenVINO | MNN | ncnn | Plain to best | Extras to best |"
    )
    print("|---|" + "--:|" * 7)
    for name in arguments.networks or ("arcface50", "resnet50", "mobilenetv2", "mobilefacenet"):
        print(f"| {' | '.join([name, *race(name, arguments.rounds)])} |", flush=True)


if __name__ == "__main__":
    main()

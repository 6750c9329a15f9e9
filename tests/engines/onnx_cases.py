"""One-step Programs that cover every operator, with ONNX Runtime's results for them."""

import numpy as np
import onnxruntime

from mxinspect.program.program import Program, Step, TensorType
from mxinspect.program.to_onnx import to_onnx
from tests.networks import noise

X, Y, IMAGE = noise(2, 3, 4), noise(3, 1, seed=1), noise(2, 4, 7, 6)
WHOLE = np.round(X * 2)
ODD = np.float32([np.nan, np.inf, -np.inf, 0.5, 1.5, -2.5])
FIRST = np.iinfo(np.int64).min


def case(op, *inputs, outputs=1, **attrs):
    return op, [None if x is None else np.asarray(x) for x in inputs], outputs, attrs


def recurrent(op, gates, ways, **attrs):
    weights = [noise(ways, gates * 5, n, seed=n) / 2 for n in (4, 5)]
    states = [noise(ways, 3, 5, seed=seed) for seed in range(2 if op == "LSTM" else 1)]
    inputs = noise(6, 3, 4), *weights, noise(ways, gates * 10), None, *states
    direction = "bidirectional" if ways == 2 else "forward"
    return case(op, *inputs, outputs=1 + len(states), hidden_size=5, direction=direction, **attrs)


def resize(mode, convention, **attrs):
    attrs |= {"mode": mode, "coordinate_transformation_mode": convention}
    return case("Resize", IMAGE, None, None, [2, 4, 17, 4], **attrs)


UNARY = """Abs Asinh Atan Ceil Cos Cosh Elu Erf Exp Floor Identity LeakyRelu LogSoftmax Neg Relu
    Shape Sigmoid Sign Sin Sinh Softmax Softplus Tan Tanh
    GlobalAveragePool GlobalMaxPool"""
WINDOW = {"kernel_shape": (3, 2), "strides": (2, 1)}
PADS = (1, 1, 1, 1), (0, 1, 2, 0), (2, 1, 2, 1)
REGIONS = np.float32([[0.3, 1, 4.5, 6], [-3, 2, 9, 2.4], [7, 8, 20, 20]])
CROWD = np.tile(noise(2, 700, 2), 2) * 4 + np.float32([0, 0, 1, 2])  # more than a block of boxes
RANKS = np.abs(noise(2, 2, 700) * 90).round()

CASES = [
    *(case(op, X) for op in UNARY.split()),
    *(case(op, np.tanh(X)) for op in ("Acos", "Asin", "Atanh")),
    *(case(op, X * X + 1) for op in ("Acosh", "Log", "Sqrt")),
    *(case(op, ODD) for op in ("IsInf", "IsNaN", "Round")),
    *(case(op, X, Y) for op in "Add Sub Mul Div Max Min PRelu".split()),
    *(case(op, WHOLE, Y.round()) for op in "Equal Greater GreaterOrEqual Less LessOrEqual".split()),
    *(case(op, X > 0, Y > 0.5) for op in ("And", "Or", "Xor")),
    *(case(op, WHOLE, axis=-1, keepdims=0) for op in ("ArgMax", "ArgMin")),
    *(case(f"Reduce{op}", X, [0, -1]) for op in "Max Mean Min Prod Sum".split()),
    *(case(f"Reduce{op}", np.int32(WHOLE), [1], keepdims=0) for op in ("Mean", "Sum")),
    *(case(op, [-7, 7, 6], [2, -2, 3]) for op in ("Div", "Mod")),
    case("Not", X > 0),
    case("Transpose", X, perm=[2, 0, 1]),
    case("Mod", X, Y, fmod=1),
    case("Pow", X * X, Y),
    case("PRelu", X, noise(4)),
    case("Where", Y > 0.5, X, WHOLE),
    case("Cast", X * 3, to=np.dtype(np.int32)),
    case("Cast", [1, 2], to=np.dtype(np.float32)),
    case("Clip", X, None, np.float32(0.5)),
    case("Concat", X, WHOLE, axis=-2),
    case("CumSum", X, 1),
    case("CumSum", X, -1),
    case("Expand", Y, [2, 1, 4]),
    case("Tile", X, [1, 2, 3]),
    case("Reshape", X, [0, -1, 2]),
    case("Range", 7, 0, -2),
    case("Range", *np.float32([0.5, 2, 0.4])),
    case("Slice", X, [-1, 1], [FIRST, 9], [2, 1], [-2, 1]),
    case("Slice", X, [2], [1], [1]),
    case("TopK", WHOLE, [3], outputs=2),
    case("TopK", WHOLE, [2], outputs=2, axis=1, largest=0),
    case("Gather", X, [[-1, 0], [2, 2]], axis=1),
    case("Gather", X, 1, axis=-1),
    case("GatherElements", X, np.int64(WHOLE[:, :2]).clip(-3, 2), axis=1),
    case("GatherND", X, [[1, -1], [0, 2]]),
    case("GatherND", X, [[[2], [0]], [[1], [-1]]], batch_dims=1),
    case("ScatterND", X, [[1, -1], [0, 1]], noise(2, 4)),
    case("ScatterND", X, [[1], [0]], WHOLE),
    case("Pad", X, [0, 1, -1, 1, 0, 2], np.float32(7)),
    *(case("Pad", IMAGE, [0, 0, 2, 1, 0, 0, 3, 0], mode=mode) for mode in ("edge", "reflect")),
    case("MatMul", X, noise(4, 5)),
    case("Gemm", X[0], noise(5, 4), noise(5), transB=1),
    case("Gemm", X[0], noise(4, 2)),
    *(case("Conv", IMAGE, noise(6, 2, 3, 2), noise(6), group=2, pads=p, **WINDOW) for p in PADS),
    case("Conv", X, noise(2, 3, 2), dilations=(2,)),
    *(
        case("ConvTranspose", IMAGE, noise(4, 3, 3, 2), output_padding=(1, 0), pads=p, **WINDOW)
        for p in PADS
    ),
    *(case("MaxPool", IMAGE, pads=p, **WINDOW) for p in PADS),
    *(
        case("AveragePool", IMAGE, pads=p, count_include_pad=counted, **WINDOW)
        for p in PADS
        for counted in (0, 1)
    ),
    case("AveragePool", noise(1, 2, 2, 4, 4), kernel_shape=(3, 3, 3), pads=(1,) * 6),
    case("BatchNormalization", X, *noise(3, 3), np.float32([1, 2, 3]), epsilon=0.1),
    case("LayerNormalization", X, noise(3, 4), noise(3, 4, seed=1), outputs=3, axis=1),
    case("LRN", IMAGE, size=3, alpha=0.5, bias=2.0),
    case("GridSample", IMAGE, noise(2, 3, 5, 2), align_corners=1),
    *(resize("linear", c) for c in ("align_corners", "half_pixel")),
    resize("nearest", "asymmetric", nearest_mode="floor"),
    resize("nearest", "half_pixel", nearest_mode="floor"),
    case("Resize", IMAGE, None, np.float32([1, 1, 3, 2]), mode="nearest", nearest_mode="floor"),
    case("Unique", np.int64(WHOLE)),
    *(case("NonMaxSuppression", CROWD, RANKS, [n], *np.float32([0.3, 9])) for n in (5, 700)),
    *(  # groups that share a block, and no boxes at all
        case("NonMaxSuppression", CROWD, RANKS, [n], *np.float32([0.1, lowest]))
        for n, lowest in ((5, 120), (700, 120), (700, 9000))
    ),
    case("MaxRoiPool", IMAGE, np.insert(REGIONS.round(), 0, [1, 0, 1], 1), pooled_shape=(2, 3)),
    *(
        case("RoiAlign", IMAGE, REGIONS, [1, 0, 1], output_width=3, sampling_ratio=n)
        for n in (0, 2)
    ),
    recurrent("LSTM", 4, 1),
    recurrent("LSTM", 4, 2),
    recurrent("GRU", 3, 2, linear_before_reset=1),
    recurrent("RNN", 1, 2, activations=["Relu", "Relu"]),
    recurrent("RNN", 1, 1),
]


def program_and_results(op, arrays, count, attrs):
    """The Program, its inputs, and what ONNX Runtime makes of them."""
    from mxinspect.engines.pytorch.operators import HOST_INPUTS

    names = tuple("" if x is None else f"in{i}" for i, x in enumerate(arrays))
    fixed = {names[i]: arrays[i] for i in HOST_INPUTS.get(op, ()) if i < len(names) and names[i]}
    fed = {name: x for name, x in zip(names, arrays, strict=True) if name and name not in fixed}
    outputs = {f"out{i}": f"out{i}" for i in range(count)}
    types = {name: TensorType(x.dtype, x.shape) for name, x in fed.items()}
    types |= dict.fromkeys(outputs, TensorType(np.dtype(np.float32), ()))
    steps = (Step(op, names, tuple(outputs), attrs),)
    program = Program(tuple(fed), outputs, steps, fixed, frozenset(), types)
    model = to_onnx(program, {})
    for output in model.graph.output:
        output.ClearField("type")
    return program, fed, onnxruntime.InferenceSession(model.SerializeToString()).run(None, fed)


def assert_torch_agrees(case, device):
    import torch

    from mxinspect.engines.pytorch.flags import set_math_flags
    from mxinspect.engines.pytorch.interpreter import Interpreter

    program, fed, expected = program_and_results(*case)
    tensors = {name: torch.tensor(array, device=device) for name, array in fed.items()}
    with torch.inference_mode(), set_math_flags(tf32=False, autotune=False):
        results = Interpreter(program).run(tensors, torch.device(device))
    for ours, theirs in zip(results.values(), expected, strict=True):
        assert (ours.device.type, ours.shape) == (device, theirs.shape)
        if device != "meta":
            assert ours.cpu().numpy().dtype == theirs.dtype
            np.testing.assert_allclose(ours.cpu().numpy(), theirs, rtol=1e-5, atol=1e-5)

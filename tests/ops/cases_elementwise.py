import numpy as np

from tests.ops.cases import Case, case

EDGES = np.array([0, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 0.49999997, 1, -1], np.float32)
TESTS = "equal not_equal greater greater_equal lesser lesser_equal".split()
LEGACY = [*TESTS, *"logical_and logical_or logical_xor maximum minimum mod power hypot".split()]
NUMPY = [
    *(name.replace("lesser", "less") for name in TESTS),
    *"add subtract multiply true_divide mod power copysign ldexp arctan2".split(),
]


def both_spellings(names):
    return [spelling for name in names.split() for spelling in (name, f"_npi_{name}")]


def with_edges(random):
    data = random.array(random.shape(), -4, 4)
    edges = random.generator.choice(EDGES, data.shape)
    return np.where(random.array(data.shape) > 0, edges, data)


@case(*both_spellings("sqrt cbrt exp expm1 log log2 log10 log1p degrees radians"))
@case(*both_spellings("sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"))
@case(*both_spellings("reciprocal"), "rsqrt", "rcbrt", "erf", "erfinv", "gamma", "gammaln")
def real_function(random, op):
    """Inside and outside the domain, and tiny, where a naive formula loses every digit."""
    return Case([with_edges(random) * np.float32(random.pick(1, 1, 0.25, 1e-5))])


@case(*both_spellings("ceil floor trunc fix rint"), "round", "_contrib_round_ste")
def rounding(random, op):
    return Case([with_edges(random)])


@case(*both_spellings("negative sign square logical_not"), "abs", "_npi_absolute", "_np_copy")
@case("_contrib_sign_ste")
def exact_function(random, op):
    return Case([random.pick(with_edges(random), random.tensor())])


@case(*(f"_npi_is{what}" for what in "nan inf posinf neginf finite".split()), "_npi_nan_to_num")
def special_values(random, op):
    data = random.generator.choice(np.float32([np.nan, np.inf, -np.inf, 0, -3]), random.shape())
    attrs = random.some(nan=2.0, posinf=7.0, neginf=-5.0) if op == "_npi_nan_to_num" else {}
    return Case([data], attrs)


@case("_npi_around")
def around(random, op):
    return Case([with_edges(random) * random.pick(1, 10)], random.some(decimals=random.int(-1, 2)))


@case("clip")
def clip(random, op):
    return Case([random.tensor()], {"a_min": random.pick(0, 0.5), "a_max": random.pick(1.5, 6)})


@case("_contrib_quadratic")
def quadratic(random, op):
    return Case([random.array(random.shape())], random.some(a=1.5, b=-2, c=0.25))


def operand(random, op, shape, dtype):
    """Equal values and zeros are common, except where MXNet would crash or overflow on them."""
    if dtype == "float32":
        return random.pick(random.array(shape), random.whole(shape), random.whole(shape) / 2)
    if "div" in op or "power" in op:
        return random.whole(shape, 1, 3, dtype)
    return random.whole(shape, 0 if dtype == "uint8" else -4, 4, dtype)


def dtype_for(random, op):
    needs_floats = any(word in op for word in ("hypot", "arctan2", "ldexp", "copysign"))
    return "float32" if needs_floats else random.dtype()


@case(*(f"elemwise_{name}" for name in ("add", "sub", "mul", "div")))
@case(*(f"_{name}" for name in LEGACY))
def same_shape(random, op):
    shape, dtype = random.shape(), dtype_for(random, op)
    return Case([operand(random, op, shape, dtype) for _ in range(2)])


@case(*(f"broadcast_{name}" for name in (*LEGACY, "add", "sub", "mul", "div")))
@case(*(f"_npi_{name}" for name in (*NUMPY, "hypot")))
def broadcasting(random, op):
    shape, dtype = random.shape(), dtype_for(random, op)
    shapes = [random.shrunk(shape), random.shrunk(shape)[random.int(0, len(shape) - 1) :]]
    return Case([operand(random, op, each, dtype) for each in shapes[:: random.pick(1, -1)]])


@case("_npi_add", "_npi_multiply", "_npi_subtract", "_npi_true_divide")
def mixed_dtypes(random, op):
    shape = random.shape()
    other = random.whole(shape, 0, 1, random.pick("bool", "int32", "int64"))
    return Case([random.array(shape), other][:: random.pick(1, -1)])


@case("_npi_bitwise_and", "_npi_bitwise_or", "_npi_bitwise_xor", "_npi_bitwise_not")
def masks(random, op):
    shape, count = random.shape(), 1 if op.endswith("not") else 2
    inputs = [random.whole(random.shrunk(shape), 0, 1, "bool") for _ in range(count)]

    def on_integers(mx, *arrays):  # only MXNet 2 takes two booleans
        function = getattr(mx.np, op.removeprefix("_npi_"))
        return [function(*(mx.np.array(x, "int32") for x in arrays)).asnumpy().astype(bool)]

    return Case(inputs, oracle=on_integers if count == 2 else None)


@case(*(f"_{name}_scalar" for name in (*LEGACY, "plus", "minus", "mul", "div")))
@case(*(f"_r{name}_scalar" for name in ("minus", "div", "mod", "power")))
@case(*(f"_npi_{name}_scalar" for name in NUMPY))
@case(*(f"_npi_r{name}_scalar" for name in "subtract true_divide mod power".split()))
@case(*(f"_npi_r{name}_scalar" for name in "copysign ldexp arctan2".split()))
def with_scalar(random, op):
    data = operand(random, op, random.shape(), dtype_for(random, op))
    scalar = random.pick(0, -2, 0.5, -1.5, 3) if data.dtype == "float32" else random.pick(2, 1.5)
    return Case([data], {"scalar": scalar, **random.some(is_int=scalar == int(scalar))})


@case("_npi_multiply_scalar", "_npi_add_scalar")
def mask_with_scalar(random, op):
    scalar = random.pick(2, 0.5)
    return Case(
        [random.whole(random.shape(), 0, 1, "bool")], {"scalar": scalar, "is_int": scalar == 2}
    )


@case("add_n")
def add_n(random, op):
    count = random.int(1, 6)
    return Case(list(random.tensor((count, *random.shape()))), {"num_args": count})

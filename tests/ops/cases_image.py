from tests.ops.cases import Case, case


def images(random, batches=((), (2,))):
    shape = (*random.pick(*batches), 6, 8, random.pick(1, 3))
    return random.whole(shape, 0, 255, random.pick("uint8", "float32"))


@case("_image_to_tensor")
def to_tensor(random, op):
    return Case([images(random)])


@case("_image_flip_left_right", "_image_flip_top_bottom")
def flip(random, op):
    """Even sizes: MXNet never writes the middle line of an odd one, unless it works in place."""
    return Case([images(random, [()])])


@case("_image_crop")
def crop(random, op):
    x, y, width, height = *random.ints(2, 0, 2), *random.ints(2, 1, 3)
    return Case([images(random)], {"x": x, "y": y, "width": width, "height": height})


@case("_image_normalize")
def normalize(random, op):
    attrs = {"mean": random.pick(0.5, (0.4, 0.5, 0.6)), "std": random.pick(2, (0.2, 0.3, 0.4))}
    return Case([random.array((*random.pick((), (2,)), 3, 4, 5))], attrs)

"""Planting faults in a model."""

# Two layers in the middle of MobileFaceNet.
CONV, NORM = "res_4_block2_conv_sep_conv2d", "res_4_block2_conv_sep_batchnorm"


def plant(model, name, place, value):
    array = dict(model.get_params()[0], **model.get_params()[1])[name].copy()
    array[place] = value(array[place]) if callable(value) else value
    return model.with_params({name: array})

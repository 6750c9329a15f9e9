"""Deciding whether a model can be assumed to use its family's preprocessing."""

import re

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.zoo_attributes import find_zoo_network

# Gluon names each weight after the class of the network that holds it.
_ZOO_CLASSES = re.compile(
    "(actionrec|alexnet|alphapose|c3d|centernet|cifar|darknet|deeplab|densenet|fasterrcnn|fcn"
    "|googlenet|i3d|inception|maskrcnn|mobilenet|p3d|pspnet|r2plus1d|resnest|resnet|resnext|senet"
    r"|simplepose|slowfast|squeezenet|ssd|vgg|xception|yolov3)\w*_(weight|gamma)"
)


def is_recognised(checkpoint: Checkpoint) -> bool:
    """Return whether the model's family has one preprocessing, which the model is likely to share.

    Gluon is used for networks of every kind, so only those of its zoos count.
    """
    if (family := find_family(checkpoint)) is not Family.GLUON:
        return family is not Family.UNKNOWN
    graph = checkpoint.graph
    return bool(find_zoo_network(graph)) or any(_ZOO_CLASSES.match(x.name) for x in graph.variables)

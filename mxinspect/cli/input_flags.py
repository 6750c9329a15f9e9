"""The arguments that `probe`, `diff` and `predict` share, to run a model as `extract` does."""

from typing import Annotated

from typer import Argument

from mxinspect.cli.flags import Group
from mxinspect.cli.run_options import DeviceFlags, FaceAndVideoFlags, ImageFlags, Keywords


def _join_flags(images: ImageFlags, pieces: FaceAndVideoFlags, devices: DeviceFlags) -> Keywords:
    return images | pieces | devices


InputNames = Annotated[
    list[str], Argument(metavar="INPUT...", help="The inputs, as for `extract`.")
]
RunFlags = Annotated[Keywords, Group(_join_flags)]

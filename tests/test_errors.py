import platform
import sys

import pytest

from mxinspect.errors import install_hint


@pytest.mark.parametrize(
    ("extra", "system", "machine", "python", "start"),
    [
        ("mxnet", "linux", "x86_64", (3, 11), "install"),
        ("mxnet", "linux", "x86_64", (3, 13), "use Python 3.11"),
        ("mxnet", "win32", "AMD64", (3, 11), "use Linux"),
        ("mxnet", "darwin", "arm64", (3, 13), "use Linux"),
        ("torch", "darwin", "x86_64", (3, 12), "use Linux"),
        ("torch", "darwin", "arm64", (3, 14), "install"),
    ],
)
def test_only_an_extra_with_wheels_is_recommended(extra, system, machine, python, start):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(sys, "version_info", python)
        patch.setattr(platform, "machine", lambda: machine)
        hint = install_hint(extra)
    assert hint.startswith(start)
    assert ("pip install" in hint) == (start == "install")

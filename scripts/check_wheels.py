"""Check that macOS and Windows have wheels of every dependency: python scripts/check_wheels.py

That includes each extra that an error message would recommend there. It needs uv, and installs
nothing.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from pathlib import Path

from mxinspect.errors import has_wheels

# As Python names a system, as uv does, and the oldest and newest Python that it has wheels for.
SYSTEMS = [
    (("darwin", "arm64"), "aarch64-apple-darwin", [(3, 11), (3, 14)]),
    (("darwin", "x86_64"), "x86_64-apple-darwin", [(3, 11), (3, 13)]),
    (("win32", "amd64"), "x86_64-pc-windows-msvc", [(3, 11), (3, 14)]),
]
SETUP = ConfigParser()
SETUP.read(Path(__file__).parent.parent / "setup.cfg", "utf-8")


def resolves(system: tuple[str, str], target: str, python: tuple[int, int]) -> bool:
    offered = SETUP["options.extras_require"]
    extras = [name for name in offered if name != "dev" and has_wheels(name, system, python)]
    requirements = [SETUP["options"]["install_requires"], *(offered[name] for name in extras)]
    version = ".".join(map(str, python))
    options = f"--quiet --only-binary :all: --python-platform {target} --python-version {version}"
    done = subprocess.run(
        ["uv", "pip", "compile", "-", "--python", sys.executable, *options.split()],
        input="\n".join(requirements),
        text=True,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
    )
    verdict = "FAILS" if done.returncode else "resolves"
    sys.stdout.write(f"{target}, Python {version}: {verdict} with {', '.join(extras)}\n")
    return not done.returncode


if __name__ == "__main__":
    cases = [(system, target, python) for system, target, pythons in SYSTEMS for python in pythons]
    with ThreadPoolExecutor(len(cases)) as pool:
        sys.exit(not all([*pool.map(lambda case: resolves(*case), cases)]))

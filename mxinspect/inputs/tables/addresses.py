"""Finding the local copies of files that a list names by an address such as `s3://bucket/a.jpg`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mxinspect.errors import InputError
from mxinspect.inputs.names import Names
from mxinspect.inputs.sources.folders import is_file
from mxinspect.notices import log
from mxinspect.spelling import has_option, option

_ADDRESSES_TRIED = 200

is_address = re.compile(r"(s3[an]?|gs)://", re.IGNORECASE).match


def find_local_copies(names: Names, base: Path) -> Names:
    """Return the names with each address replaced by the path of its copy, relative to `base`.

    `base` may be a copy of the bucket or of any folder in it, or may hold the bucket as a folder.
    So the same number of leading parts is dropped from every address.
    """
    rows = [row for row, name in enumerate(names.iterate_exact()) if is_address(name)]
    if not rows:
        return names
    tried = [names.get_exact(row) for row in rows[:: len(rows) // _ADDRESSES_TRIED + 1]]
    dropped = _count_dropped_parts(tried, base)
    prefixes = dict.fromkeys(_split_address(names.get_exact(row), dropped)[0] for row in rows)
    local = Names(
        _split_address(name, dropped)[1] if is_address(name) else name
        for name in names.iterate_exact()
    )
    if len(prefixes) > 1:
        _refuse_shared_copies(names, local, base)
    more = f" and {len(prefixes) - 1:,} more" if len(prefixes) > 1 else ""
    log.warning("Using %s as the local copy of %s%s.", base, next(iter(prefixes)), more)
    return local


def find_local_file(name: str, base: Path) -> Path:
    """Return the local file for one listed name. Of several copies, it takes the deepest."""
    copies = _list_copies(name, base) if is_address(name) else ()
    return next((path for _, path in copies), base / name)


def has_root_option() -> bool:
    """Return whether the user can name the folder that a list's paths are relative to."""
    # The --root of `search`, which lacks --preset, locates the stored images and not the queries.
    return has_option("--root") and has_option("--preset")


def suggest_checking_root() -> str:
    """Return advice for a list whose files were not found, as a clause in the imperative."""
    if has_root_option():
        return f"check that they are in the list's folder, or name theirs with {option('--root')}"
    return "check that they are in the list's folder"


def _suggest_folder(which: str) -> str:
    """Return advice to read the list's files from a folder that `which` describes."""
    if has_root_option():
        return f"Pass {option('--root')} with a folder that {which}"
    return f"Move the list to a folder that {which}"


def _split_address(address: str, dropped: int) -> tuple[str, str]:
    """Split an address after its scheme and so many parts, but never within the file's name."""
    rest = address.split("/", dropped + 2)[-1]
    return address.removesuffix(rest), rest.lstrip("/")


def _list_copies(address: str, base: Path) -> Iterator[tuple[int, Path]]:
    """Yield each file that could be the copy, with the number of parts that are dropped for it."""
    for dropped in range(address.count("/") - 1):
        if is_file(path := base / _split_address(address, dropped)[1]):
            yield dropped, path


def _count_dropped_parts(addresses: list[str], base: Path) -> int:
    """Return how many leading parts the local copies lack. Raise if that is not clear."""
    counts: list[int] = []
    for address in addresses:
        copies = dict(_list_copies(address, base))
        if len(set(map(os.path.realpath, copies.values()))) > 1:
            first, *_, last = copies.values()
            raise InputError(
                f"both {first} and {last} could be the copy of {address}. "
                f"{_suggest_folder('holds only one of them')}"
            )
        counts += copies
    if not counts:
        name = addresses[0].rpartition("/")[2]
        raise InputError(
            f"it names {addresses[0]}, and {base} holds no copy of {name}. mxinspect downloads "
            f"nothing, so copy the files yourself, as with `{_suggest_sync(addresses)}`. "
            f"{_suggest_folder('holds the copies')}"
        )
    # The most are dropped if files from folders of several depths were copied into one.
    return max(counts)


def _suggest_sync(addresses: list[str]) -> str:
    """Return a command that copies the folder which holds the addresses of the first bucket."""
    bucket = _split_address(addresses[0], 1)[0]
    paths = [address.partition("://")[2] for address in addresses if address.startswith(bucket)]
    folder = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (not a local path)
    is_google = bucket.lower().startswith("gs")
    return f"gsutil rsync -r gs://{folder} DIR" if is_google else f"aws s3 sync s3://{folder} DIR"


def _refuse_shared_copies(names: Names, local: Names, base: Path) -> None:
    """Raise if two addresses lead to one file, as train/1.jpg and val/1.jpg do within `train`."""
    owners: dict[str, int] = {}
    for row, path in enumerate(local.iterate_exact()):
        if (other := names[owners.setdefault(path, row)]) != names[row]:
            raise InputError(
                f"{base / path} could be the copy of {other} or of {names[row]}. "
                f"{_suggest_folder('keeps them apart, as the bucket does')}"
            )

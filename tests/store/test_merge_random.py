"""Random folders are split, interrupted, changed and merged, and end as a single run does."""

import random
from contextlib import suppress
from functools import partial
from itertools import count

import cv2
import pytest

import mxinspect
from mxinspect import merge
from mxinspect.store import copying
from mxinspect.store.format1 import Format1Writer
from mxinspect.store.format2 import Format2Writer
from tests.faces import toys
from tests.media.videos import write_lossless
from tests.store.jobs import SUFFIXES, assert_same_as_single
from tests.support import EXHAUSTIVE, need_module


def add_input(folder, rng, has_labels, has_videos):
    """A photo or a video with up to three faces, or a broken file."""
    number = rng.randrange(10**6)
    path = (
        folder / (rng.choice(["", "ann", "bob", "çelik"]) if has_labels else "") / f"{number}.png"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    faces = [(toys.face(number + x), 32 * x, 32) for x in range(rng.randrange(4))]
    pixels, kind = toys.photo(*faces), rng.random()
    pixels[0, 0, 2] = number % 256
    if kind < 0.2:
        path.write_bytes(rng.choice([b"", b"text", cv2.imencode(".png", pixels)[1][:60].tobytes()]))
    elif kind < 0.4 and has_videos:
        video = write_lossless(path.with_suffix(".mp4"), [pixels] * rng.randrange(1, 70))
        if rng.random() < 0.3:
            video.write_bytes(video.read_bytes()[:-100])
    else:
        cv2.imwrite(str(path), pixels[..., ::-1])


def run_until_interrupted(extract, batches):
    """Press Ctrl-C at this call of a writer, if the run gets so far."""
    calls = count()

    def mortal(method):
        def call_or_stop(*arguments):
            if next(calls) == batches:
                raise KeyboardInterrupt
            return method(*arguments)

        return call_or_stop

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        for writer in (Format1Writer, Format2Writer):
            for name in ("write", "finish"):
                patch.setattr(writer, name, mortal(getattr(writer, name)))
        extract()


@pytest.mark.parametrize("seed", range(120 if EXHAUSTIVE else 6))
def test_parts_merge_into_a_single_run(tmp_path, monkeypatch, seed):
    need_module("pyarrow")
    rng, folder, suffix = random.Random(seed), tmp_path / "inputs", SUFFIXES[seed % 4]
    monkeypatch.setattr(copying, "_BLOCK_ROWS", rng.choice([1, 2, 5, 100]))
    options = [{}, {"faces": toys.detector()}, {"every": 0.5}][seed % 3]
    options |= {"dtype": rng.choice(["float32", "float16"]), "batch_size": 1, "max_failed": "100%"}
    add = partial(add_input, folder, rng, rng.random() < 0.7, rng.random() < 0.6)
    extract = partial(mxinspect.extract, toys.embedder(), folder, "pre_fc1", **options)
    for _ in range(rng.randint(1, 12)):
        add()

    total = rng.randint(1, 5)
    parts = [tmp_path / f"part{number}{rng.choice(SUFFIXES)}" for number in range(total)]
    jobs = [partial(extract, path, shard=(number, total)) for number, path in enumerate(parts)]
    for job in rng.sample(jobs, total):
        run_until_interrupted(job, rng.randrange(4))
    if is_changed := rng.random() < 0.3:
        add()
    for job in jobs:
        job(update=is_changed)

    names = list(tmp_path.glob("part*")) if rng.random() < 0.5 else parts
    merged = merge(rng.sample(names, len(names)), tmp_path / f"all{suffix}", max_failed="100%")
    single = extract(tmp_path / f"single{suffix}")
    assert_same_as_single(merged.path, single.path)
    assert vars(merged) == vars(single) | {"path": merged.path, "computed": 0}
    assert extract(merged.path).computed == single.failed  # which are tried again

    add()
    assert extract(merged.path, update=True).computed == single.failed + 1
    assert_same_as_single(merged.path, extract(single.path, update=True).path)

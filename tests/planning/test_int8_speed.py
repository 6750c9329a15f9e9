"""int8 says when it is slower than fp32. The clock is scripted."""

import pytest

import mxinspect
from mxinspect.planning.int8 import calibration, speed
from tests.support import SAMPLES


@pytest.mark.parametrize(
    ("int8", "trial", "long_run", "message"),
    [
        (200, 300, 100, "int8 takes 2.00 times as long as fp32"),
        (100, 200, 150, None),
        (100, 400, None, None),
        (1e-9, 2e-9, 2e-9, "Calibrating int8 took longer than it saves"),
    ],
)
def test_a_slower_run_is_announced(demo, monkeypatch, caplog, int8, trial, long_run, message):
    def time_trial(plan, engine, passes):
        return plan.compute_rows(engine, passes), int8 if engine.precision.ranges else trial

    def time_long_run(_plan, engine, _passes):
        return {}, long_run * engine.batch_size

    monkeypatch.setattr(calibration, "time_pass", time_trial)
    monkeypatch.setattr(speed, "time_pass", time_long_run)
    with mxinspect.Extractor(demo, "fc7", precision="int8") as extractor:
        extractor.embed(SAMPLES)
    said = [line for line in caplog.messages if "as long as" in line or "than it saves" in line]
    assert [message in line for line in said] == ([True] if message else [])

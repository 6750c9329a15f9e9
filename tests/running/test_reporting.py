"""The warnings about a run's inputs."""

from mxinspect.inputs.batches import RowBatch, Span
from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.running.reporting import log_warnings


def test_a_video_counts_once_wherever_its_frames_give_a_warning(caplog):
    def stretch(position, since, warns):
        warnings = {position: InputWarning.FACE_LEFT_OUT} if warns else {}
        spans = {position: Span(since, since + 1)}
        return RowBatch({position: f"{position}.mp4"}, warnings=warnings, spans=spans)

    list(
        log_warnings(
            [stretch(video, second, second > 0) for video in (0, 1) for second in range(3)]
        )
    )
    assert "(2 inputs, such as '0.mp4')" in caplog.text


def test_a_warning_names_the_option_that_helps(caplog):
    list(log_warnings([RowBatch({0: "a.mp4"}, warnings={0: InputWarning.NEEDS_EVERY})]))
    assert caplog.messages[0].endswith("pass every=1.")

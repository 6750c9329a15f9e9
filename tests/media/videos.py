"""Making small videos whose frames say which they are."""

from fractions import Fraction

import numpy as np

from tests.support import need_module


def numbered(index, size=(48, 64)):
    """Its brightness is twice its number, which compression keeps."""
    return np.full((*size, 3), 2 * index % 256, np.uint8)


def write_video(
    path, frames, codec="libx264", times=None, prepare=None, sound_seconds=0, **options
):
    """At 25 frames a second, or else at these milliseconds. `options` are the encoder's."""
    need_module("av")
    import av

    is_mp4 = path.suffix in (".mov", ".mp4")
    with av.open(str(path), "w", options={"movflags": "faststart"} if is_mp4 else {}) as container:
        stream = container.add_stream(codec, 25, {"g": "12"} | options)
        encoder = stream.codec_context
        encoder.pix_fmt = {"libx264rgb": "rgb24", "png": "rgb24"}.get(codec, "yuv420p")
        if times:
            encoder.time_base = Fraction(1, 1000)
        sound = container.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(frames):
            if not index:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            samples = np.zeros((1, 8000 * sound_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate = 8000
            container.mux(sound.encode(silence) + sound.encode())
    return path


def write_lossless(path, frames, **options):
    return write_video(path, frames, "libx264rgb", qp="0", **options)

import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mxinspect.inputs import reading
from mxinspect.inputs.types import BadSample, Encoded, Reason
from mxinspect.media.decoding import decode
from tests.inputs.files import encoded, outcome, picture, png, rgb, write_files
from tests.support import ROOT, need_module

PHOTO = picture(0, 96, 128)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def failure(sample):
    with pytest.raises(BadSample) as raised:
        rgb(sample)
    return raised.value.reason


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def test_corpus_images_equal_mxnets_in_colour_and_grey(mx, corpus):
    paths = sorted(corpus.glob("images/*/*"))
    assert len(paths) > 40
    for path in paths:
        data = path.read_bytes()
        assert np.array_equal(rgb(path, exif=False), mx.image.imdecode(data).asnumpy()), path
        grey = mx.image.imdecode(data, flag=0).asnumpy()[..., 0]
        assert np.array_equal(decode(path, True, False).pixels, grey), path


def test_corpus_images_decode_without_a_word_on_stderr(corpus, capfd):
    for path in corpus.glob("images/[jp]*/*"):
        decode(path, False, True), decode(path, True, True)
    assert capfd.readouterr().err == ""


def test_a_pil_image_of_any_mode_equals_its_file(corpus):
    for path in corpus.glob("images/[jp][pn]*/*"):
        with Image.open(path) as image:
            # The two libraries round CMYK differently.
            most = 2 if image.mode == "CMYK" else 0
            assert np.abs(rgb(image).astype(int) - rgb(path)).max() <= most, path


def test_the_corpus_orientations_all_come_out_upright(corpus):
    upright, *others = (rgb(path) for path in sorted(corpus.glob("images/exif/*")))
    for image in others:
        assert cv2.absdiff(image, upright).mean() < 5  # each shows its own number


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_turns_files_but_not_records(kind, orientation):
    data = saved(picture(0), kind, exif=turned(orientation))
    stored = Image.open(io.BytesIO(data))
    assert np.array_equal(rgb(data), ImageOps.exif_transpose(stored))
    assert np.array_equal(rgb(stored), ImageOps.exif_transpose(stored))
    assert np.array_equal(rgb(data, exif=False), stored)
    assert np.array_equal(rgb(Encoded(lambda: data, is_record=True)), stored)


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "PPM", "WEBP", "JPEG2000"])
def test_other_formats_decode_whole_and_fail_when_cut(kind):
    data = saved(PHOTO, kind, lossless=True)
    assert np.array_equal(rgb(data), PHOTO)
    assert failure(data[: len(data) // 2]) in (Reason.TRUNCATED, Reason.CORRUPT)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_turned_only_if_exif_counts(compression, orientation):
    data = saved(picture(0), "TIFF", exif=turned(orientation), compression=compression)
    assert np.array_equal(rgb(data), rgb(saved(picture(0), "PNG", exif=turned(orientation))))
    assert np.array_equal(rgb(data, exif=False), picture(0))


def test_32_bit_integers_that_fit_a_byte_are_pixels():
    grey = picture(0)[..., 0]
    assert np.array_equal(rgb(saved(grey.astype(np.int32), "TIFF"))[..., 0], grey)


@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
def test_what_phones_write_is_decoded_upright(kind):
    smooth = cv2.resize(picture(0, 2, 3), (96, 64))
    if kind == "HEIC":
        need_module("pillow_heif")
        from pillow_heif import from_pillow

        image = Image.fromarray(smooth)
        from_pillow(image).save(file := io.BytesIO(), quality=90, exif=turned(6).tobytes())
        data = file.getvalue()
    else:
        data = saved(smooth, kind, quality=90, exif=turned(6))
    assert cv2.absdiff(rgb(data), np.rot90(smooth, -1)).mean() < 3
    assert failure(data[: len(data) // 2]) in (Reason.TRUNCATED, Reason.CORRUPT, Reason.UNSUPPORTED)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("progressive", "spare_bytes"), [(False, 1), (True, 4)])
def test_a_sound_jpeg_is_not_called_corrupt_when_memory_runs_out(progressive, spare_bytes):
    flat = Image.new("RGB", (4000, 4000), "red")
    script = f"""if True:
        import resource, sys
        from tests.inputs.files import outcome
        data = sys.stdin.buffer.read()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {spare_bytes} * 4000**2,) * 2)
        print(outcome(data))
    """
    data = saved(flat, "JPEG", progressive=progressive)
    found = subprocess.check_output([sys.executable, "-c", script], input=data, cwd=ROOT)
    assert found.strip() == b"out of memory"


def test_a_gif_gives_the_colours_of_its_palette():
    image = Image.fromarray(picture(0)).quantize()
    assert np.array_equal(rgb(saved(image, "GIF", transparency=3)), image.convert("RGB"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_keep_their_upper_eight(kind):
    grey = picture(0)[..., 0]
    assert np.array_equal(rgb(saved(grey.astype(np.uint16) * 256 + 200, kind))[..., 1], grey)


def test_a_float_image_is_refused_for_want_of_a_range():
    assert failure(saved(np.ones((4, 4), np.float32), "TIFF")) is Reason.UNSUPPORTED


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_cut_anywhere_is_truncated(options):
    thumbnail = saved(picture(1), "JPEG")  # which has an end marker of its own
    data = saved(PHOTO, "JPEG", comment=thumbnail, **options)
    for length in [*range(3, len(data) - 2, 97), *range(len(data) - 12, len(data) - 2)]:
        assert failure(data[:length]) is Reason.TRUNCATED
        assert failure(data[:length].ljust(len(data), b"\0")) is Reason.TRUNCATED


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"exif": turned(6)}])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_jpeg_that_was_cut_and_closed_is_not_padded_with_grey(options, share):
    data = saved(PHOTO, "JPEG", **options)
    assert failure(data[: int(len(data) * share)] + b"\xff\xd9") is Reason.TRUNCATED


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("tail", [b"", bytes(99), b"a video \xff\xd8\xff\xd9 follows"])
def test_a_whole_jpeg_may_end_in_grey_and_have_trailing_bytes(options, tail):
    letterboxed = PHOTO.copy()
    letterboxed[48:] = 128
    data = saved(letterboxed, "JPEG", **options)
    assert (rgb(data + tail)[-1] == 128).all()
    assert np.array_equal(rgb(data + tail), Image.open(io.BytesIO(data)))


def test_a_damaged_png_says_how_and_prints_nothing(capfd):
    data = png(0)
    assert {failure(data[:length]) for length in range(8, len(data))} == {Reason.TRUNCATED}
    assert failure(data[:99] + bytes([data[99] ^ 1]) + data[100:]) is Reason.CORRUPT
    assert outcome(data + b"trailing") == 0
    assert capfd.readouterr().err == ""


def test_the_size_is_checked_before_decoding(monkeypatch):
    monkeypatch.delattr(cv2, "imdecode")
    header = b"IHDR" + struct.pack(">II", 12000, 12000) + png(0)[24:29]
    huge_png = png(0)[:12] + header + zlib.crc32(header).to_bytes(4) + png(0)[33:]
    huge_jpeg = encoded(picture(0), ".jpg").replace(b"\x08\0\x0c\0\x10", b"\x08\xf0\0\xf0\0")
    bmp = saved(picture(0), "BMP")
    huge_bmp = bmp[:18] + struct.pack("<II", 30000, 30000) + bmp[26:]
    assert {failure(data) for data in (huge_png, huge_jpeg, huge_bmp)} == {Reason.TOO_LARGE}


def test_each_unusable_file_has_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    write_files(
        tmp_path,
        {
            "empty": b"",
            "page": b"<html>Not found</html>",
            "script": b"%!PS-Adobe-3.0 EPSF-3.0\n",
            "phone": b"\0\0\0\x18ftypheic" + bytes(30),
            "video": bytes(1001),
        },
    )
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    expected = {
        "absent": Reason.MISSING,
        "nul\0": Reason.MISSING,
        "empty": Reason.TRUNCATED,
        "page": Reason.NOT_AN_IMAGE,
        "script": Reason.NOT_AN_IMAGE,
        "pipe": Reason.NOT_AN_IMAGE,
        "phone": Reason.HEIC_EXTRA_MISSING,
        "video": Reason.TOO_LARGE,
        "loop": Reason.UNREADABLE,
    }
    assert {name: failure(tmp_path / name) for name in expected} == expected


def test_a_name_is_found_in_either_unicode_form(tmp_path):
    write_files(tmp_path, {"cafe\u0301.png": png(3)})
    assert outcome(tmp_path / "caf\u00e9.png") == 3


def test_arrays_may_have_alpha_or_channels_first_or_be_encoded():
    image = picture(5)
    forms = [
        image,
        image.transpose(2, 0, 1),
        np.dstack([image, image[..., 0]]),
        np.frombuffer(png(5), np.uint8),
        {"data": image, "label": 1},
    ]
    assert [outcome(form) for form in forms] == [5] * len(forms)
    assert failure(np.zeros((5, 6, 7), np.uint8)) is Reason.NOT_AN_IMAGE


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP", "BMP"])
def test_damage_anywhere_gives_pixels_or_a_reason(kind):
    random = np.random.default_rng(0)
    data = np.frombuffer(saved(picture(0), kind), np.uint8)
    for _ in range(100):
        damaged = data.copy()
        damaged[random.integers(len(data), size=3)] = random.integers(256, size=3)
        try:
            image = rgb(damaged.tobytes())
        except BadSample:
            continue
        assert (image.dtype, image.shape[2]) == (np.uint8, 3)

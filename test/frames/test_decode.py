import array
import contextlib
import pickle
import struct
import subprocess
import zlib
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from degman_core.assets import street_picture
from degman_core.errors import FrameError
from degman_core.frames import decode_image
from degman_core.frames.decode import ENCODINGS

PATTERNS = ("rggb", "bggr", "gbrg", "grbg")


def raw(pixels, encoding, padding=0, big_endian=False, height=None):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
    rows = rows.reshape(len(pixels), -1).view(np.uint8)
    padded = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    return SimpleNamespace(
        height=height or len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=int(big_endian),
        step=padded.shape[1],
        data=padded.tobytes(),
    )


def compressed(pixels, suffix, label):
    return SimpleNamespace(format=label, data=cv2.imencode(suffix, pixels)[1].tobytes())


def mosaic(bgr, pattern):
    plane = np.empty(bgr.shape[:2], bgr.dtype)
    for place, colour in enumerate(pattern):
        cells = np.s_[place // 2 :: 2, place % 2 :: 2]
        plane[cells] = bgr[cells][..., "bgr".index(colour)]
    return plane


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from(["bgr", "rgb", "bgra", "rgba", "mono"]),
    st.sampled_from([8, 16]),
    st.integers(0, 7),
    st.booleans(),
)
def test_any_layout_gives_the_same_pixels(height, width, order, bits, padding, big_endian):
    bgr = np.random.default_rng(height * width).integers(
        256, size=(height, width, 3), dtype=np.uint8
    )
    if order == "mono":
        bgr[:] = bgr[..., :1]
    channels = [0] if order == "mono" else ["bgra".index(colour) % 3 for colour in order]
    # An offset makes the two bytes differ, so that a wrong byte order shows.
    pixels = (
        bgr[..., channels] if bits == 8 else (bgr[..., channels].astype(np.uint16) * 257) ^ 0x40
    )
    decoded = decode_image(raw(pixels, f"{order}{bits}", padding, big_endian))
    assert decoded.dtype == np.uint8
    np.testing.assert_array_equal(decoded, bgr)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_bayer_patterns_keep_their_colours(pattern):
    bgr = np.full((8, 10, 3), (200, 100, 30), np.uint8)
    plane = mosaic(bgr, pattern)
    for message in (
        raw(plane, f"bayer_{pattern}8"),
        raw(plane.astype(np.uint16) * 257, f"bayer_{pattern}16"),
        compressed(plane, ".png", f"bayer_{pattern}8; png compressed "),
    ):
        np.testing.assert_array_equal(decode_image(message), bgr)


def test_yuv_layouts_give_red():
    y, u, v = 81, 90, 240
    messages = [
        raw(np.tile(np.uint8([[u, y], [v, y]]), (4, 3, 1)), name, 3) for name in ("uyvy", "yuv422")
    ]
    messages += [
        raw(np.tile(np.uint8([[y, u], [y, v]]), (4, 3, 1)), name)
        for name in ("yuyv", "yuv422_yuy2")
    ]
    planes = np.vstack([np.full((4, 6), y), np.tile([u, v], (2, 3))]).astype(np.uint8)
    messages.append(raw(planes, "nv12", padding=2, height=4))
    for message in messages:
        np.testing.assert_allclose(decode_image(message), np.full((4, 6, 3), (0, 0, 255)), atol=2)


@pytest.mark.parametrize("bits", [10, 12])
def test_short_sensors_are_scaled_and_never_stretched(bits):
    full = 2**bits - 1
    bright = decode_image(raw(np.uint16([[0, full]]), "mono16"), bit_depth=bits)
    dark = decode_image(raw(np.uint16([[0, full // 5]]), "mono16"), bit_depth=bits)
    assert (bright[0, :, 0].tolist(), dark[0, :, 0].tolist()) == ([0, 255], [0, 51])


@pytest.mark.parametrize("container", [bytes, list, lambda data: array.array("B", data)])
def test_opencv_type_names_and_any_container(container):
    message = raw(np.uint8([[[1, 2, 3]]]), "8UC3")
    message.data = container(message.data)
    assert decode_image(message).tolist() == [[[1, 2, 3]]]
    assert decode_image(raw(np.uint8([[9]]), "8UC1")).tolist() == [[[9, 9, 9]]]


def test_compressed_channel_order_follows_the_label_and_the_pixels():
    blue = np.full((8, 8, 3), (255, 0, 0), np.uint8)
    for label in ("png", "", "rgb8; png compressed bgr8", "yuv422_yuy2; png compressed mono8"):
        np.testing.assert_array_equal(decode_image(compressed(blue, ".png", label)), blue)
    swapped = compressed(blue[..., ::-1], ".png", "rgb8; png compressed rgb8")
    np.testing.assert_array_equal(decode_image(swapped), blue)
    assert decode_image(compressed(blue[..., 0], ".jpg", "bgr8; jpeg compressed bgr8")).min() == 255


def changed(**fields):
    return SimpleNamespace(**{**vars(raw(np.zeros((4, 4, 3), np.uint8), "bgr8")), **fields})


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + b"\0\0\0\0IDAT"
    )


JPEG = compressed(street_picture(), ".jpg", "jpeg").data
THUMBNAIL = compressed(np.zeros((8, 8), np.uint8), ".jpg", "").data
WITH_THUMBNAIL = b"\xff\xd8\xff\xe2" + struct.pack(">H", len(THUMBNAIL) + 2) + THUMBNAIL + JPEG[2:]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (changed(step=0), "step is 0"),
        (changed(data=bytes(47)), "truncated: 47 of 48"),
        (changed(encoding="h264"), "unknown encoding 'h264'"),
        (changed(encoding="16UC1"), "16UC1 is a depth image"),
        (changed(encoding="32FC1"), "32FC1 is a depth image"),
        (changed(width=0), "empty"),
        (changed(width=10_000, height=10_000, step=30_000), "limit"),
        (SimpleNamespace(format="16UC1; compressedDepth png", data=b""), "depth"),
        (SimpleNamespace(format="jpeg", data=b""), "not a JPEG"),
        (SimpleNamespace(format="jpeg", data=JPEG[: len(JPEG) // 2]), "truncated"),
        (SimpleNamespace(format="jpeg", data=WITH_THUMBNAIL[:-9000]), "JPEG is truncated"),
        (SimpleNamespace(format="png", data=png_header(9000, 9000)), "limit"),
        (SimpleNamespace(format="png", data=png_header(60_000, 60_000)), "limit"),
    ],
)
def test_bad_frames_are_refused_by_cause(message, cause):
    with pytest.raises(FrameError, match=cause):
        decode_image(message)


def test_an_override_reads_a_mislabelled_grey_camera():
    assert decode_image(raw(np.uint16([[65535]]), "16UC1"), encoding="mono16").min() == 255


@given(
    st.sampled_from(ENCODINGS),
    st.integers(0, 6),
    st.integers(0, 6),
    st.integers(0, 50),
    st.integers(0, 400),
)
def test_any_header_gives_its_stated_size_or_a_frame_error(encoding, width, height, step, size):
    message = changed(encoding=encoding, width=width, height=height, step=step, data=bytes(size))
    with contextlib.suppress(FrameError):
        assert decode_image(message).shape == (height, width, 3)


def test_pixels_equal_those_of_the_real_cv_bridge():
    python = "/usr/bin/python3"
    if not Path("/usr/lib/python3/dist-packages/cv_bridge").is_dir():
        pytest.skip("needs Debian's python3-cv-bridge and python3-sensor-msgs")
    rng = np.random.default_rng(0)
    layouts = {
        "bgr": 3,
        "rgb": 3,
        "bgra": 4,
        "rgba": 4,
        "mono": 1,
        **{f"bayer_{p}": 1 for p in PATTERNS},
    }
    messages = [raw(rng.integers(256, size=(48, 64, 2), dtype=np.uint8), "yuv422")]
    for name, channels in layouts.items():
        for bits, kind in ((8, np.uint8), (16, np.uint16)):
            pixels = rng.integers(2**bits, size=(48, 64, channels), dtype=kind)
            messages += [
                raw(pixels, f"{name}{bits}"),
                raw(pixels, f"{name}{bits}", big_endian=True),
            ]
    oracle = subprocess.run(
        [python, Path(__file__).with_name("cv_bridge_oracle.py")],
        input=pickle.dumps([vars(message) for message in messages]),
        stdout=subprocess.PIPE,
        env={},
        check=True,
    )
    for message, expected in zip(messages, pickle.loads(oracle.stdout), strict=True):
        assert decode_image(message).tobytes() == expected, message.encoding


def test_a_mosaic_that_was_compressed_as_grey_is_not_demosaiced():
    grey = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    decoded = decode_image(compressed(grey, ".png", "bayer_rggb8; png compressed mono8"))
    np.testing.assert_array_equal(decoded, np.dstack([grey] * 3))


@pytest.mark.parametrize("padding", [0, 3])
def test_nv24_has_the_colours_of_nv12(padding):
    rng = np.random.default_rng(0)
    luma, chroma = (rng.integers(16, 236, size, np.uint8) for size in ((4, 6), (2, 3, 2)))
    nv12 = raw(np.vstack([luma, chroma.reshape(2, 6)]), "nv12", height=4)
    nv24 = raw(luma, "nv24", padding)
    nv24.data += np.pad(chroma.repeat(2, 0).repeat(2, 1), ((0, 0), (0, padding), (0, 0))).tobytes()
    assert cv2.absdiff(decode_image(nv24), decode_image(nv12)).max() <= 1

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from degman_core.config import SourceSettings
from degman_core.frames import open_source
from footage import write_video
from recordings import number_of, numbered

IMAGES = [*map(numbered, range(40))]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", IMAGES, g="15", sc_threshold="0")


def remux(source, path, skip=0.0, audio=0):
    """As `ffmpeg -ss SKIP -c copy` does, with so many seconds of sound."""
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(str(source)) as old, av.open(str(path), "w", options=options) as new:
        video = new.add_stream_from_template(old.streams.video[0])
        sound = new.add_stream("aac", 8000, layout="mono") if audio else None
        for packet in old.demux(video=0):
            if packet.size:
                shift = round(Fraction(skip) / packet.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts - shift,
                    packet.dts - shift,
                    video,
                )
                new.mux(packet)
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            new.mux([*sound.encode(silence), *sound.encode()])
    return path


def read(path, **settings):
    frames = [*open_source(path, SourceSettings(**settings))]
    return frames, [frame.error for frame in frames if frame.error]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts", ".m2ts"])
@pytest.mark.parametrize("options", [{"skip": 0.8}, {"audio": 7}, {"skip": -100}])
def test_a_healthy_video_is_not_cut_short(whole, suffix, options, tmp_path):
    frames, errors = read(remux(whole, tmp_path / f"a{suffix}", **options))
    # Only these containers can hide the frames before the cut.
    first = 8 if options.get("skip") == 0.8 and suffix in (".mp4", ".mov") else 0
    assert (errors, [*map(number_of, frames)]) == ([], [*range(first, 40)])
    np.testing.assert_allclose(np.diff([frame.stamp for frame in frames]), 0.1, atol=2e-3)


@pytest.mark.parametrize(("suffix", "lost"), [(".mp4", 7), (".mp4", 1), (".mkv", 7)])
def test_a_video_that_lost_its_end_says_so(whole, suffix, lost, tmp_path):
    path = remux(whole, tmp_path / f"a{suffix}")
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0) if packet.size]
    path.write_bytes(path.read_bytes()[: places[-lost]])
    assert read(path)[1] == [f"the video ends after {40 - lost} of 40 frames"]


@pytest.mark.parametrize("suffix", [".264", ".h264", ".mjpeg"])
def test_a_bare_stream_takes_the_rate(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    if suffix == ".mjpeg":
        path.write_bytes(b"".join(bytes(cv2.imencode(".jpg", image)[1]) for image in IMAGES))
    else:
        write_video(path, IMAGES)
    frames, errors = read(path, rate=4)
    assert (errors, [frame.stamp for frame in frames]) == ([], [index / 4 for index in range(40)])


def test_packet_loss_counts_until_a_key_frame_and_prints_nothing(whole, tmp_path, capfd):
    path = remux(whole, tmp_path / "a.ts")
    data = path.read_bytes()
    middle = len(data) // 2 // 188 * 188
    path.write_bytes(data[:middle] + data[middle + 3 * 188 :])
    frames, _ = read(path)
    good = [number_of(frame) for frame in frames if not frame.error]
    assert good[:15] + good[-10:] == [*range(15), *range(30, 40)]
    assert len(good) < 32
    assert capfd.readouterr() == ("", "")

"""Video files, and the decoding that they share with video topics."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from degman_core.errors import DegmanError, FrameError
from degman_core.frames.frame import Frame, check_size
from degman_core.frames.h264 import FrameNumbers
from degman_core.frames.source import Source

# These hold no times, though FFmpeg makes some up.
_BARE_STREAMS = {"h264", "hevc", "mjpeg", "jpeg_pipe"}
_OFFLINE = {"protocol_whitelist": "none"}
DAMAGED = "the video is damaged, and stays so until its next whole key frame"
_AWAITED = "the video has not sent a key frame yet"
# A start code and the header of a sequence parameter set, without which nothing decodes.
_PARAMETERS = {"h264": rb"\x00\x00\x01[\x27\x47\x67]", "hevc": rb"\x00\x00\x01\x42\x01"}
# The same, of a slice: a part of a picture.
_SLICE = {
    "h264": rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65]",
    "hevc": rb"\x00\x00\x01[\x00-\x2b]",
}
_LONGEST_PREAMBLE = 4096
# Decoders hold at most this many frames back.
_LONGEST_DELAY = 16


class VideoDecoder:
    """Later frames are built on earlier ones, so an error counts until a whole key frame."""

    def __init__(self, codec: Any) -> None:
        self._codec, self._damaged = codec, False
        # The times of the latest packets, and of those that went in before the last error.
        self._given, self._before_error = deque[int](maxlen=_LONGEST_DELAY), set[int]()
        # With threads, some errors go unreported: concealed ones, or those of whole packets.
        codec.thread_count = 1
        if codec.name == "hevc":
            # This decoder conceals nothing, and says so only when told to fail.
            codec.options = {"err_detect": "explode"}

    @property
    def delay(self) -> int:
        """How many frames it holds back, to put them in order."""
        return self._codec.reorder_depth

    def lose_data(self) -> None:
        self._damaged, self._before_error = True, {*self._given}

    def decode(self, packet: Any) -> Iterator[tuple[Any, Frame]]:
        """Each of FFmpeg's frames, and ours without a stamp. A packet that fails gives None."""
        if packet is not None and packet.pts is not None:
            self._given.append(packet.pts)
        try:
            pictures = self._codec.decode(packet)
        except av.FFmpegError:
            self.lose_data()
            yield None, Frame(0.0, error="the video frame is damaged")
            return
        cut = packet is not None and packet.is_corrupt
        if cut:
            self.lose_data()
        for picture in pictures:
            # A key frame that was held back mends nothing that came after it.
            mends = picture.key_frame and picture.pts not in self._before_error
            self._damaged = cut or picture.is_corrupt or (self._damaged and not mends)
            check_size(picture.width, picture.height)
            image = np.rot90(picture.to_ndarray(format="bgr24"), round(picture.rotation / 90))
            yield (
                picture,
                Frame(
                    0.0,
                    np.ascontiguousarray(image),
                    DAMAGED if self._damaged else None,
                    predicted=not self._codec.codec.intra_only,
                ),
            )


class PacketStream:
    """Video that comes a frame to a message."""

    def __init__(self, codec: str) -> None:
        self.codec, self._decoder = codec, VideoDecoder(av.CodecContext.create(codec, "r"))
        self.lose_data = self._decoder.lose_data
        self._sent, self._preamble, self._numbers = 0, b"", FrameNumbers()
        # Of the packets that have given no frame yet, by their number.
        self._stamps: deque[float] = deque(maxlen=_LONGEST_DELAY)
        self._headers: dict[int, tuple[int, str]] = {}

    def decode(self, data: bytes, stamp: float, header: tuple[int, str]) -> list[Frame]:
        # Some encoders send the parameter sets in messages of their own.
        preamble, self._preamble = self._preamble, b""
        short = len(preamble) + len(data) < _LONGEST_PREAMBLE
        if short and re.match(rb"\x00{2,3}\x01", data) and not re.search(_SLICE[self.codec], data):
            self._preamble = preamble + data
            return []
        data = preamble + data
        if not self._sent and not re.search(_PARAMETERS[self.codec], data):
            return [Frame(stamp, error=_AWAITED, header=header, awaited=True)]
        if not data:
            self.lose_data()
            return [Frame(stamp, error="the video frame is empty", header=header)]
        if self.codec == "h264" and self._numbers.show_a_loss(data):
            self.lose_data()
        packet = av.Packet(data)
        packet.pts = self._sent = self._sent + 1
        self._stamps.append(stamp)
        self._headers[self._sent] = header
        self._headers.pop(self._sent - _LONGEST_DELAY, None)
        return self._frames(packet, stamp)

    def flush(self) -> list[Frame]:
        return self._frames(None, self._stamps[-1]) if self._stamps else []

    def _frames(self, packet: Any, latest: float) -> list[Frame]:
        frames = []
        try:
            for picture, frame in self._decoder.decode(packet):
                header = self._headers.pop(self._sent if picture is None else picture.pts, None)
                stamp = self._stamps.popleft() if self._stamps else latest
                frames.append(replace(frame, stamp=stamp, header=header))
        except FrameError as error:
            frames.append(Frame(latest, error=str(error)))
        # A packet that never gives a frame must not make all later ones look old.
        while len(self._stamps) > self._decoder.delay and frames:
            self._stamps.popleft()
        return frames


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, av.open(file, "r", options=_OFFLINE) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DegmanError(f"{path} holds no video, or its codec is unknown")
            yield container
    except av.FFmpegError as error:
        raise DegmanError(f"{path} is damaged, or its codec is unknown") from error


def video_source(path: Path, default_rate: float) -> Source:
    with _open(path) as container:
        stream, timed = container.streams.video[0], container.format.name not in _BARE_STREAMS
        codec = stream.codec_context
        if not codec.width:
            raise DegmanError(f"{path} is damaged, or its codec is unknown")
        check_size(codec.width, codec.height)
        rate = float((timed and (stream.average_rate or stream.guessed_rate)) or default_rate)
        return Source(partial(_read, path, rate, timed), stream.frames or None, rate)


def _read(path: Path, rate: float, timed: bool) -> Iterator[Frame]:
    with _open(path) as container:
        stream = container.streams.video[0]
        decoder = VideoDecoder(stream.codec_context)
        start = float((stream.start_time or 0) * stream.time_base)
        stamp, read, packets, end = -1 / rate, 0, 0, 0.0
        for packet in _packets(container):
            if packet is not None and packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet is not None and packet.stream is not stream:
                continue
            packets += packet is not None
            for picture, frame in decoder.decode(packet):
                known = timed and picture is not None and picture.pts is not None
                stated = float(picture.pts * stream.time_base) - start if known else stamp
                stamp, read = stated if stated > stamp else stamp + 1 / rate, read + 1
                yield frame.at(stamp)
        if timed and (expected := _missing_end(container, packets, stamp, end, rate)):
            yield Frame(stamp + 1 / rate, error=f"the video ends after {read} of {expected} frames")


def _packets(container: Any) -> Iterator[Any]:
    """Of all streams, and then None, which flushes a decoder."""
    # If the file is cut, `_missing_end` says by how much.
    with suppress(av.InvalidDataError, EOFError):
        yield from (packet for packet in container.demux() if packet.size)
    yield None


def _missing_end(container: Any, packets: int, stamp: float, end: float, rate: float) -> int:
    """How many frames the file should hold, if it was cut short; else 0."""
    stream = container.streams.video[0]
    if stream.frames:
        # An edit list may leave packets out, and AVI counts dropped frames that it does not hold.
        stated = float((stream.duration or 0) * stream.time_base)
        seconds = stream.frames / rate if container.format.name == "avi" else stated
        unedited = container.format.name != "avi" and round(stated * rate) == stream.frames
        lacks_time = stamp < seconds - 1.5 / rate
        return stream.frames * (packets < stream.frames and (unedited or lacks_time))
    # The file's length is that of its longest stream, which may be the audio.
    seconds = (container.duration or 0) / av.time_base
    return round(seconds * rate) * (end < seconds - max(2.5 / rate, 0.2))

"""Camera drivers for the tests: raw, JPEG and video."""

import array
import itertools
import threading
import time
from fractions import Fraction

import av
from rclpy.qos import QoSProfile, ReliabilityPolicy

from degman_core.frames.topics import COMPRESSED_TYPE, IMAGE_TYPE
from degman_ros.dialect import MESSAGES, message_class

FFMPEG_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
FOXGLOVE_TYPE = "foxglove_msgs/msg/CompressedVideo"


class RawCamera:
    """Publishes `make(index)` at a steady rate; None sends nothing."""

    kind = IMAGE_TYPE

    def __init__(self, node, topic, frames, rate=10, reliable=True):
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        self.topic, self._node = topic, node
        self._publisher = node.create_publisher(
            message_class(self.kind), topic, QoSProfile(depth=5, reliability=policy)
        )
        self.frames, self.rate, self.make = frames, rate, self.healthy
        self.sent = 0
        self._first_sent = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def message(self, image, stamp=None):
        message = self._encode(image)
        # Stamped last, so that latency is measured from publication.
        header = MESSAGES.header(time.time_ns() if stamp is None else round(stamp * 1e9), "lens")
        if self.kind == FOXGLOVE_TYPE:
            message.timestamp, message.frame_id = header.stamp, header.frame_id
        else:
            message.header = header
        return message

    def _encode(self, image):
        return MESSAGES.image(MESSAGES.header(0), image)

    def frame(self, index):
        return self.frames[index % len(self.frames)]

    def healthy(self, index):
        return self.message(self.frame(index)) if len(self.frames) else None

    def switch(self, make):
        """Returns when the new behaviour first took effect."""
        self._first_sent.pop(make, None)
        self.make = make
        while make not in self._first_sent:
            assert self._thread.is_alive()
            time.sleep(0.005)
        return self._first_sent[make]

    def _run(self):
        due = time.monotonic()
        for index in itertools.count():
            due = max(due + 1 / self.rate, time.monotonic())
            if self._stopping.wait(due - time.monotonic()):
                return
            make = self.make
            message = make(index)
            self._first_sent.setdefault(make, time.monotonic())
            if message is not None:
                self._publisher.publish(message)
                self.sent += 1

    def stop(self):
        self._stopping.set()
        self._thread.join()
        self._node.destroy_publisher(self._publisher)


class JpegCamera(RawCamera):
    kind = COMPRESSED_TYPE

    def _encode(self, image):
        return MESSAGES.jpeg(MESSAGES.header(0), image, 90)


class VideoCamera(RawCamera):
    """With a key frame every second. Its stamps are evenly spaced, as a sensor's are."""

    def __init__(self, node, topic, frames, kind=COMPRESSED_TYPE, codec="h264", **options):
        self.kind, self._codec, self._encoded = kind, codec, 0
        self._encoder = encoder = av.CodecContext.create(
            {"h264": "libx264", "h265": "libx265"}[codec], "w"
        )
        encoder.height, encoder.width = (side // 2 * 2 for side in frames[0].shape[:2])
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 10), 1
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "20", "g": "10"}
        if codec == "h265":
            encoder.options["x265-params"] = "log-level=none:open-gop=0"
        super().__init__(node, topic, frames, **options)

    def message(self, image, stamp=None):
        if not self._encoded:
            self._began = time.time()
        # Unless this process has been held up, which a sensor would show as lost frames.
        self._began = max(self._began, time.time() - self._encoded / self.rate - 0.3)
        return super().message(image, stamp or self._began + self._encoded / self.rate)

    def _encode(self, image):
        picture = image[: self._encoder.height, : self._encoder.width].copy()
        frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
        frame.pts, self._encoded = self._encoded, self._encoded + 1
        data = array.array("B", b"".join(map(bytes, self._encoder.encode(frame))))
        label = "encoding" if self.kind == FFMPEG_TYPE else "format"
        return MESSAGES.make(self.kind, data=data, **{label: self._codec})

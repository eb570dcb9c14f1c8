"""ROS 1, sqlite3 and MCAP bags, read without ROS."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from degman_core.config import SourceSettings
from degman_core.errors import DegmanError, DepthImageError, FrameError
from degman_core.frames.bag_layout import Parts, listed_in, open_bag_file
from degman_core.frames.deserialise import deserialiser, type_name
from degman_core.frames.frame import Frame, Motion
from degman_core.frames.odometry import FRESH, ODOMETRY_TYPES, motion_of
from degman_core.frames.source import Source, mean_rate
from degman_core.frames.topics import CAMERA_TYPES, TopicDecoder, is_named_depth, video_codec

# What degman itself publishes as an image, and a vehicle then records.
_SOILING_MAP = re.compile(r"(^|/)degman/[^/]+/soiling$")
_TRANSPORT = re.compile(r"/(compressed|compressedDepth|ffmpeg|foxglove|h26[45])$")


class Bag:
    def __init__(self, path: Path, parts: Parts) -> None:
        self._path, self._files = path, [*map(open_bag_file, parts)]
        present = {part.name.removesuffix(".zstd") for part in parts}
        self._missing = [
            name for name in listed_in(path) if name.removesuffix(".zstd") not in present
        ]
        try:
            indexes = [file.index for file in self._files]
        except OSError as error:
            raise DegmanError(f"cannot read the bag {path}: {error}") from error
        self._types = {n: type_name(t) for file in self._files for n, t in file.topics.items()}
        if not self._types:
            raise DegmanError(f"cannot read the bag {path}: {self.damage() or 'it has no topics'}")
        self._counts = sum((index.counts for index in indexes), Counter[str]())
        times = [time / 1e9 for index in indexes for time in index.span or ()]
        self._span = (min(times, default=0), max(times, default=0))

    def damage(self) -> str:
        missing = [f"{name} is missing" for name in self._missing]
        return "; ".join([*missing, *(file.damage for file in self._files if file.damage)])

    def cameras(self, settings: SourceSettings, silent: bool = False) -> list[str]:
        """Topics that hold frames, and not depth; with `silent`, also those that hold none."""
        topics = [t for t in self._topics(CAMERA_TYPES) if not _SOILING_MAP.search(t)]
        # Recorders also list the transports that a camera offers and never uses.
        heard = {_TRANSPORT.sub("", topic) for topic in topics if self._counts[topic]}

        def is_dead(topic: str) -> bool:
            return _TRANSPORT.sub("", topic) not in heard and not is_named_depth(topic)

        return [
            topic
            for topic in topics
            if (
                self._is_camera(topic, settings)
                if self._counts[topic]
                else silent and is_dead(topic)
            )
        ]

    def find(self, name: str, types: tuple[str, ...]) -> str:
        """The topic of that name, or else the only one that ends so; "" if there is none."""
        ending, topics = f"/{name.lstrip('/')}", self._topics(types)
        exact = [topic for topic in topics if topic in (ending, ending[1:])]
        found = exact or [topic for topic in topics if topic.endswith(ending) and name[0] != "/"]
        return found[0] if exact or len(found) == 1 else ""

    def source(self, settings: SourceSettings) -> Source:
        topics = [settings.topic] if settings.topic else self.cameras(settings)
        if not topics:
            raise DegmanError(f"{self._path} has no camera topic with frames")
        if len(topics) > 1:
            raise DegmanError(
                f"{self._path} has several camera topics; choose with --topic: {', '.join(topics)}"
            )
        topic = self._named(topics[0], CAMERA_TYPES, "image")
        odometry = settings.odometry and self._named(settings.odometry, ODOMETRY_TYPES, "odometry")
        count = self._counts[topic]
        rate = mean_rate(count, self._span[1] - self._span[0], settings.rate)
        read = partial(self._read, topic, odometry, settings)
        return Source(read, count, rate, span=self._span, damage=self.damage)

    def _topics(self, types: tuple[str, ...]) -> list[str]:
        return sorted(name for name, kind in self._types.items() if kind in types)

    def _named(self, name: str, types: tuple[str, ...], kind: str) -> str:
        if not (topic := self.find(name, types)):
            others = ", ".join(self._topics(types)) or "none"
            raise DegmanError(f"{self._path} has no {kind} topic {name}; it has: {others}")
        return topic

    def _messages(self, topic: str) -> Iterator[tuple[float, Callable[[], Any]]]:
        """Each one's record time, and how to parse it."""
        for file in self._files:
            if topic in file.topics:
                parse = deserialiser(file.topics[topic])
                yield from (
                    (time / 1e9, partial(parse, raw)) for _, time, raw in file.messages(topic)
                )

    def _is_camera(self, topic: str, settings: SourceSettings) -> bool:
        try:
            for _, parse in islice(self._messages(topic), 1):
                if not video_codec(message := parse()):
                    TopicDecoder(topic, settings).picture(message)
        except DegmanError as error:
            return not isinstance(error, DepthImageError)
        return True

    def _read(self, topic: str, odometry: str, settings: SourceSettings) -> Iterator[Frame]:
        times, motions = list[float](), list[Motion]()
        for time, parse in self._messages(odometry):
            with suppress(FrameError):
                motions.append(motion_of(parse()))
                times.append(time)
        for frame in self._frames(topic, TopicDecoder(topic, settings)):
            latest = bisect_right(times, frame.stamp) - 1
            fresh = latest >= 0 and frame.stamp - times[latest] <= FRESH
            yield replace(frame, motion=motions[latest]) if fresh else frame

    def _frames(self, topic: str, decoder: TopicDecoder) -> Iterator[Frame]:
        for time, parse in self._messages(topic):
            try:
                yield from decoder.decode(parse(), time)
            except FrameError as error:
                decoder.lose_message()
                yield Frame(time, error=str(error))
        yield from decoder.flush()

"""The threads that run inference: one for each of the engine's streams. No others touch it."""

import logging
import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Protocol, TypeVar

from degman_core.camera.scoring import Scored, Staged, score_together
from degman_core.errors import DegmanError

Value = TypeVar("Value")

_PATIENCE = 30.0


class Waiting(Protocol):
    """A camera that has a frame."""

    @property
    def required(self) -> bool: ...

    def take(self) -> tuple[Staged, Callable[[Scored], None]] | None: ...


class Worker:
    """Required cameras go first, and otherwise whichever has waited longest."""

    def __init__(self, streams: int, batch: int) -> None:
        self._batch, self._idle, self._closed = batch, 0, False
        self._changed = threading.Condition()
        self._waiting: list[Waiting] = []
        # A camera has one frame in the engine at a time, so that its results come in order.
        self._serving: set[Waiting] = set()
        self._chores: deque[Callable[[], None]] = deque()
        # Daemons, so that inference that hangs cannot keep the process alive.
        self._threads = [
            threading.Thread(target=self._run, name="degman-inference", daemon=True)
            for _ in range(streams)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def busy(self) -> bool:
        return self._idle <= len(self._waiting)

    def queue(self, camera: Waiting) -> None:
        with self._changed:
            if camera not in self._waiting:
                self._waiting.append(camera)
                self._changed.notify()

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Run it between two frames, and wait for it."""
        future: Future[Value] = Future()

        def chore() -> None:
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        with self._changed:
            if self._closed:
                raise DegmanError("the node is not configured")
            self._chores.append(chore)
            self._changed.notify()
        if not wait([future], _PATIENCE).done:
            raise DegmanError("the engine is stuck on an earlier frame")
        return future.result()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._waiting.clear()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(2 / len(self._threads))

    def _run(self) -> None:
        while task := self._next_task():
            task()

    def _next_task(self) -> Callable[[], None] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._closed or self._chores or self._ready())
            self._idle -= 1
            if self._chores:
                return self._chores.popleft()
            if self._closed:
                return None
            cameras = sorted(self._ready(), key=lambda camera: not camera.required)[: self._batch]
            self._waiting = [camera for camera in self._waiting if camera not in cameras]
            self._serving.update(cameras)
            return partial(self._serve, cameras)

    def _ready(self) -> list[Waiting]:
        return [camera for camera in self._waiting if camera not in self._serving]

    def _serve(self, cameras: list[Waiting]) -> None:
        try:
            taken = [frame for camera in cameras if (frame := camera.take())]
            scores = score_together([staged for staged, _ in taken])
            for (_, deliver), scored in zip(taken, scores, strict=True):
                deliver(scored)
        except Exception:  # The frames were not counted, so the gate closes if this goes on.
            logging.getLogger(__name__).error(traceback.format_exc())
        finally:
            with self._changed:
                self._serving.difference_update(cameras)

"""The one thread that runs inference, for each camera in turn."""

import threading
import time
import traceback
from collections.abc import Callable, Sequence

from degman_ros.camera import Camera


class Worker:
    def __init__(self, on_frame: Callable[[], None], log_error: Callable[[str], None]) -> None:
        self.cameras: Sequence[Camera] = ()
        self._on_frame, self._log_error = on_frame, log_error
        self._work = threading.Event()
        self._busy_since: float | None = None
        # Held during inference, so that a self-test cannot share the engine with a frame.
        self.engine_lock = threading.Lock()
        # A daemon, so that inference that hangs cannot keep the process alive.
        threading.Thread(target=self._run, name="degman-inference", daemon=True).start()

    def wake(self) -> None:
        self._work.set()

    def busy_for(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def _run(self) -> None:
        while self._work.wait():
            self._work.clear()
            for camera in self.cameras:
                with self.engine_lock:
                    self._serve(camera)

    def _serve(self, camera: Camera) -> None:
        self._busy_since = time.monotonic()
        try:
            if camera.process_newest():
                self._on_frame()
        except Exception:  # The frame was not counted, so the gate closes if this goes on.
            self._log_error(traceback.format_exc())
        finally:
            self._busy_since = None

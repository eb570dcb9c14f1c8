"""The service that calibrates a camera from its next live frames."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from degman_core.errors import DegmanError
from degman_core.perception.calibration import Calibration, Sample, frames_needed
from degman_core.perception.pipeline import Pipeline
from degman_core.watch import Scored
from degman_ros.parameters import NodeSettings

_PATIENCE = 5.0


class LiveCalibration:
    def __init__(
        self, node: Node, camera: str, pipeline: Pipeline, settings: Callable[[], NodeSettings]
    ) -> None:
        self._node, self._camera, self._pipeline, self._settings = node, camera, pipeline, settings
        self._finished: Future | None = None
        self._samples: list[Sample] = []
        self._last_sample, self._wanted = 0.0, 0
        # Its own group, or the frames that it waits for could not be delivered.
        self._service = node.create_service(
            Trigger, f"~/{camera}/calibrate", self._serve, callback_group=ReentrantCallbackGroup()
        )

    def offer(self, scored: Scored) -> None:
        if self.running and scored.frame.image is not None and scored.result is not None:
            self._samples.append(Sample.of(scored.frame.image, scored.result))
            self._last_sample = time.monotonic()

    def poll(self) -> None:
        over = (
            len(self._samples) >= self._wanted or time.monotonic() - self._last_sample > _PATIENCE
        )
        if over and self._finished is not None:
            finished, self._finished = self._finished, None
            finished.set_result(self._samples)

    @property
    def running(self) -> bool:
        return self._finished is not None

    def destroy(self) -> None:
        self._node.destroy_service(self._service)

    async def _serve(self, _: Any, response: Any) -> Any:
        try:
            response.message, response.success = await self._calibrate(), True
        except Exception as error:  # The caller gets it; the node must go on.
            response.message = str(error)
        return response

    async def _calibrate(self) -> str:
        settings = self._settings()
        if self.running:
            raise DegmanError("a calibration is running already")
        if settings.calibration_frames < (needed := frames_needed(settings.false_alarm_rate)):
            raise DegmanError(
                f"calibration_frames must be at least {needed} for this false_alarm_rate"
            )
        self._samples, self._last_sample = [], time.monotonic()
        self._wanted = settings.calibration_frames
        self._finished = Future(executor=self._node.executor)
        samples = await self._finished
        if len(samples) < settings.calibration_frames:
            raise DegmanError(
                f"fresh frames stopped after {len(samples)} of {settings.calibration_frames}"
            )
        calibration = Calibration.fit(
            self._pipeline.monitor, {"live": samples}, settings.false_alarm_rate
        )
        path = (
            Path(settings.calibration_folder).expanduser()
            / f"{self._camera}-{datetime.now():%Y%m%d-%H%M%S-%f}.yaml"
        )
        calibration.save(path)
        self._pipeline.calibration = calibration
        return str(path)

"""The service that calibrates a camera from its next live frames."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.task import Future
from std_srvs.srv import Trigger

from degman_core.camera.scoring import Scored
from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.perception.fitting import Footage, describe, fit_calibration, frames_needed
from degman_ros.policies import Policy
from degman_ros.worker import Worker

_PATIENCE = 5.0


class LiveCalibration:
    """It fits on a thread of its own, so that the cameras are served meanwhile."""

    def __init__(
        self, node: Node, camera: str, running: Callable[[], tuple[Policy, Worker]]
    ) -> None:
        self._node, self._camera, self._running = node, camera, running
        self._frames: queue.Queue[Image] | None = None
        # Its own group, or the frames that it waits for could not be delivered.
        node.create_service(
            Trigger, f"~/{camera}/calibrate", self._serve, callback_group=ReentrantCallbackGroup()
        )

    def offer(self, scored: Scored) -> None:
        frames, image = self._frames, scored.frame.image
        if frames is not None and image is not None and not (scored.problem or scored.repeated):
            with suppress(queue.Full):
                frames.put_nowait(image)

    async def _serve(self, _: Any, response: Any) -> Any:
        try:
            response.message, response.success = await self._calibrate(), True
        except Exception as error:  # The caller gets it; the node must go on.
            response.message = str(error)
        return response

    async def _calibrate(self) -> str:
        if self._frames is not None:
            raise DegmanError("a calibration is running already")
        policy, worker = self._running()
        if policy.settings.calibration_frames < (
            needed := frames_needed(policy.settings.false_alarm_rate)
        ):
            raise DegmanError(
                f"calibration_frames must be at least {needed} for this false_alarm_rate"
            )
        self._frames = queue.Queue(2)
        frames = self._frames
        finished = Future(executor=self._node.executor)

        def work() -> None:
            try:
                finished.set_result(self._fit(policy, worker, frames))
            except Exception as error:
                finished.set_exception(error)

        threading.Thread(target=work, name="degman-calibrate", daemon=True).start()
        try:
            path = await finished
        finally:
            self._frames = None
        # As a parameter, it outlasts a cleanup, and `ros2 param dump` has it.
        (result,) = self._node.set_parameters(
            [Parameter(f"{self._camera}.calibration", value=path)]
        )
        if not result.successful:
            raise DegmanError(f"{path} is saved, but not in use: {result.reason}")
        return path

    def _fit(self, policy: Policy, worker: Worker, frames: queue.Queue[Image]) -> str:
        settings, pipeline, _ = policy
        footage, wanted = Footage(partial(worker.call, pipeline.read)), settings.calibration_frames
        for count in range(wanted):
            try:
                footage.add(frames.get(timeout=_PATIENCE))
            except queue.Empty:
                raise DegmanError(f"fresh frames stopped after {count} of {wanted}") from None
        calibration = fit_calibration(
            pipeline.model, settings, {"live": footage}, settings.false_alarm_rate
        )
        name = f"{self._camera}-{datetime.now():%Y%m%d-%H%M%S-%f}.yaml"
        calibration.save(path := Path(settings.calibration_folder).expanduser() / name)
        self._node.get_logger().info(f"Saved {path}\n{describe(calibration.conditions[0])}")
        return str(path)

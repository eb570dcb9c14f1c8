"""The lifecycle node: cameras in; detections, S_deg and the gate out."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from degman_core.camera.gate import Verdict
from degman_core.errors import DegmanError
from degman_core.perception.pipeline import Pipeline
from degman_core.results import State
from degman_ros.camera import Camera
from degman_ros.heartbeat import Assessment, Heartbeat
from degman_ros.parameters import Parameters, changes_live
from degman_ros.spinning import ros_session, spin
from degman_ros.worker import Worker

_POLL = 0.2
_ENGINE_PATIENCE = 2.0


class MonitorNode(LifecycleNode):
    def __init__(self) -> None:
        # rclpy lets any parameter through, so that a misspelt one can be refused by name here.
        super().__init__(
            "degman",
            allow_undeclared_parameters=True,
            automatically_declare_parameters_from_overrides=True,
        )
        self.parameters = Parameters.parse(self._values())
        self._declare()
        self.add_on_set_parameters_callback(self._on_set_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._change_state, service.callback)
        self._pipeline: Pipeline | None = None
        self._cameras: list[Camera] = []
        self._idle_because = "the node is not configured"
        self._worker = Worker(lambda: self._heartbeat.beat(only_changes=True), self._log_error)
        self._heartbeat = Heartbeat(self, self._assess)
        # On the steady clock, as simulated time may never tick.
        self.create_timer(_POLL, self._poll, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_configure(self, state: Any) -> Any:
        return self._transition("the engine is being built", self._load, "the node is inactive")

    def on_activate(self, state: Any) -> Any:
        return self._transition("the self-test is running", self._start, "")

    def on_deactivate(self, state: Any) -> Any:
        return self._transition("the node is inactive", self._stop, "the node is inactive")

    def on_cleanup(self, state: Any) -> Any:
        if any(camera.calibration_service.running for camera in self._cameras):
            self._log_error("a calibration is still waiting to answer; try again in a few seconds")
            return TransitionCallbackReturn.FAILURE
        return self._transition(
            "the node is not configured", self._unload, "the node is not configured"
        )

    def on_shutdown(self, state: Any) -> Any:
        return self._transition("the node is shut down", self._unload, "the node is shut down")

    def close(self) -> None:
        """Say that it is not safe, for the last time."""
        self._idle_because = "the node is shut down"
        self._heartbeat.stop()
        self._stop()
        self._worker.cameras = ()
        self._worker.engine_lock.acquire(timeout=_ENGINE_PATIENCE)

    def _change_state(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        try:
            return change(request, response)
        except RuntimeError as error:  # rclpy lets a transition that does not apply end the node.
            self._log_error(str(error))
            return response

    def _transition(self, meanwhile: str, action: Callable[[], None], afterwards: str) -> Any:
        self._idle_because = meanwhile
        self._heartbeat.beat()
        try:
            action()
        except Exception as error:  # rclpy would swallow it without a word.
            self._idle_because = str(error) if isinstance(error, DegmanError) else repr(error)
            self._log_error(self._idle_because)
            return TransitionCallbackReturn.FAILURE
        self._idle_because = afterwards
        return TransitionCallbackReturn.SUCCESS

    def _load(self) -> None:
        self._unload()
        settings = self.parameters.node
        pipeline = Pipeline.from_settings(settings, len(settings.cameras))
        self._worker.batch = pipeline.engine.batch
        for name, own in self.parameters.cameras.items():
            self._cameras = [
                *self._cameras,
                Camera(self, name, own, settings, pipeline, self._worker.wake),
            ]
        self._pipeline, self._worker.cameras = pipeline, self._cameras

    def _start(self) -> None:
        if self._pipeline is None or not self._worker.engine_lock.acquire(timeout=_ENGINE_PATIENCE):
            raise DegmanError("the engine is stuck on an earlier frame")
        try:
            self._pipeline.self_test()
        finally:
            self._worker.engine_lock.release()
        for camera in self._cameras:
            camera.start()

    def _stop(self) -> None:
        for camera in self._cameras:
            camera.stop()

    def _unload(self) -> None:
        cameras, self._cameras, self._worker.cameras, self._pipeline = self._cameras, [], (), None
        # Once this beat is through, no other holds these cameras.
        self._heartbeat.beat()
        for camera in cameras:
            camera.destroy()

    def _poll(self) -> None:
        for camera in self._cameras:
            camera.poll()

    def _assess(self) -> Assessment:
        if idle := self._idle_because:
            return idle, dict.fromkeys(self._cameras, Verdict(State.STALE, False, idle))
        stalled = self._worker.busy_for() > self.parameters.node.timeout / 2
        return "", {camera: camera.verdict(stalled) for camera in self._cameras}

    def _log_error(self, message: str) -> None:
        self.get_logger().error(message, throttle_duration_sec=1.0)

    def _values(self) -> dict[str, Any]:
        return {
            name: parameter.value for name, parameter in self.get_parameters_by_prefix("").items()
        }

    def _declare(self) -> None:
        for name, (value, description) in self.parameters.described().items():
            # Dynamic typing lets `timeout: 1` stand for 1.0. Parameters.parse checks the types.
            descriptor = ParameterDescriptor(description=description, dynamic_typing=True)
            descriptor.read_only = name == "cameras"
            if self.has_parameter(name):
                self.set_descriptor(name, descriptor)
            else:
                self.declare_parameter(name, value, descriptor)

    def _on_set_parameters(self, changes: list[Any]) -> Any:
        try:
            values = {change.name: change.value for change in changes}
            parameters = Parameters.parse(self._values() | values)
            if self._pipeline is not None and (fixed := [n for n in values if not changes_live(n)]):
                raise DegmanError(f"{fixed[0]} can only change while the node is unconfigured")
        except DegmanError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.parameters = parameters
        for camera in self._cameras:
            camera.apply(parameters.node)
        return SetParametersResult(successful=True)


def main(arguments: list[str] | None = None) -> None:
    with ros_session(arguments):
        node = MonitorNode()
        try:
            steps = (
                (node.trigger_configure, node.trigger_activate)
                if node.parameters.node.autostart
                else ()
            )
            if not all(step() == TransitionCallbackReturn.SUCCESS for step in steps):
                sys.exit(1)
            spin(node)
        finally:
            node.close()


if __name__ == "__main__":
    main()

"""The lifecycle node: cameras in; detections, S_deg and the gate out."""

import gc
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from degman_core.errors import DegmanError
from degman_core.results import Fault, Problem
from degman_core.vehicle import Vehicle, changes_live
from degman_ros.feed import Feed, Links
from degman_ros.heartbeat import Heartbeat
from degman_ros.live_calibration import LiveCalibration
from degman_ros.odometry import Odometry
from degman_ros.outputs import CameraOutputs
from degman_ros.policies import Policy, load_policies, revise_policies
from degman_ros.spinning import ros_session, spin
from degman_ros.worker import Worker

_POLL = 0.2
# These decide which topics there are.
_READ_ONLY = ("cameras", "autoware")
_UNCONFIGURED, _INACTIVE = "the node is not configured", "the node is inactive"
_SHUT_DOWN = "the node is shut down"


class MonitorNode(LifecycleNode):
    def __init__(self) -> None:
        # rclpy lets any parameter through, so that a misspelt one can be refused by name here.
        super().__init__("degman", allow_undeclared_parameters=True)
        # rclpy reads `[]` as no value, and fails if it declares the given parameters itself.
        given = {
            n: "" if p.value is None else p.value for n, p in self._parameter_overrides.items()
        }
        self.vehicle = Vehicle.parse(given)
        self._declare(given)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._change_state, service.callback)
        names, autoware = self.vehicle.cameras, self.vehicle.node.autoware
        self._outputs = {name: CameraOutputs(self, name, autoware) for name in names}
        self._calibrations = {
            name: LiveCalibration(self, name, partial(self._running, name)) for name in names
        }
        # While it is configured.
        self._policies: dict[str, Policy] = {}
        self._worker: Worker | None = None
        # While it is active.
        self._feeds: dict[str, Feed] = {}
        self._odometry: Odometry | None = None
        self._heartbeat = Heartbeat(self, self._outputs, Problem(Fault.INACTIVE, _UNCONFIGURED))
        # On the steady clock, as simulated time may never tick.
        self.create_timer(_POLL, self._poll, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_configure(self, state: Any) -> Any:
        return self._transition("the engine is being built", self._load, _INACTIVE)

    def on_activate(self, state: Any) -> Any:
        return self._transition("the self-test is running", self._start, "")

    def on_deactivate(self, state: Any) -> Any:
        return self._transition(_INACTIVE, self._stop, _INACTIVE)

    def on_cleanup(self, state: Any) -> Any:
        return self._transition(_UNCONFIGURED, self._unload, _UNCONFIGURED)

    def on_shutdown(self, state: Any) -> Any:
        return self._transition(_SHUT_DOWN, self._unload, _SHUT_DOWN)

    def close(self) -> None:
        """Say that it is not safe, for the last time."""
        self._idle(_SHUT_DOWN)
        self._heartbeat.stop()
        self._unload()

    def _change_state(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        try:
            return change(request, response)
        except RuntimeError as error:  # rclpy lets a transition that does not apply end the node.
            self.get_logger().error(str(error))
            return response

    def _transition(self, meanwhile: str, action: Callable[[], None], afterwards: str) -> Any:
        """`afterwards` is why it is then idle, or empty if it runs."""
        self._idle(meanwhile)
        try:
            action()
        except Exception as error:  # rclpy would swallow it without a word.
            self._stop()
            self.get_logger().error(
                why := str(error) if isinstance(error, DegmanError) else repr(error)
            )
            self._idle(why)
            return TransitionCallbackReturn.FAILURE
        self._heartbeat.follow(Problem(Fault.INACTIVE, afterwards) if afterwards else self._feeds)
        return TransitionCallbackReturn.SUCCESS

    def _idle(self, why: str) -> None:
        self._heartbeat.follow(Problem(Fault.INACTIVE, why))

    def _load(self) -> None:
        self._policies = load_policies(self.vehicle)
        engines = [policy.pipeline.engine for policy in self._policies.values()]
        self._worker = Worker(min(e.streams for e in engines), max(e.batch for e in engines))

    def _start(self) -> None:
        assert self._worker is not None
        for pipeline in {p.settings.imgsz: p.pipeline for p in self._policies.values()}.values():
            self._worker.call(pipeline.self_test)
        if topic := self.vehicle.node.odometry:
            self._odometry = Odometry(self, topic)
        motion = self._odometry.motion if self._odometry else lambda _: None
        for name, policy in self._policies.items():
            hurry, offer = self._heartbeat.hurry, self._calibrations[name].offer
            links = Links(self, self._outputs[name], self._worker, motion, hurry, offer)
            self._feeds[name] = Feed(self.vehicle.topic(name), policy, links)
        # A full collection over the libraries' objects holds up a frame for about 0.1 s.
        gc.freeze()

    def _stop(self) -> None:
        for source in self._sources():
            source.close()
        self._feeds, self._odometry = {}, None

    def _unload(self) -> None:
        self._stop()
        if self._worker is not None:
            self._worker.close()
        self._policies, self._worker = {}, None
        # An engine's memory and threads hang on a few small objects, in cycles.
        gc.unfreeze()
        gc.collect()

    def _sources(self) -> list[Feed | Odometry]:
        return [*self._feeds.values(), *([self._odometry] if self._odometry else [])]

    def _poll(self) -> None:
        self._heartbeat.clock.poll()
        for source in self._sources():
            source.poll()

    def _running(self, camera: str) -> tuple[Policy, Worker]:
        if self._worker is None or not self._feeds:
            raise DegmanError("the node is not active")
        return self._policies[camera], self._worker

    def _values(self) -> dict[str, Any]:
        return {
            name: parameter.value for name, parameter in self.get_parameters_by_prefix("").items()
        }

    def _declare(self, given: dict[str, Any]) -> None:
        described = self.vehicle.described()
        for name in sorted((described | given).keys() - self._values().keys()):
            default, description = described.get(name, (None, ""))
            # Dynamic typing lets `timeout: 1` stand for 1.0. Vehicle.parse checks the types.
            descriptor = ParameterDescriptor(
                description=description, dynamic_typing=True, read_only=name in _READ_ONLY
            )
            self.declare_parameter(name, given.get(name, default), descriptor, ignore_override=True)

    def _on_set_parameters(self, changes: list[Any]) -> Any:
        earlier, changed = self._values(), {change.name: change.value for change in changes}
        # A parameter without a value is being deleted, and a camera then inherits it again.
        values = {n: v for n, v in (earlier | changed).items() if v is not None or n not in changed}
        try:
            vehicle = Vehicle.parse(values)
            if self._policies:
                for name, value in changed.items():
                    if not changes_live(name) and value != earlier.get(name):
                        raise DegmanError(f"{name} can only change while the node is unconfigured")
                self._policies = revise_policies(self._policies, vehicle, changed)
        except DegmanError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.vehicle = vehicle
        for name, feed in self._feeds.items():
            feed.apply(self._policies[name])
        return SetParametersResult(successful=True)


def main(arguments: list[str] | None = None) -> None:
    with ros_session(arguments):
        node = MonitorNode()
        try:
            steps = (node.trigger_configure, node.trigger_activate) * node.vehicle.node.autostart
            if not all(step() == TransitionCallbackReturn.SUCCESS for step in steps):
                sys.exit(1)
            spin(node)
        finally:
            node.close()


if __name__ == "__main__":
    main()

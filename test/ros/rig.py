"""A camera and a consumer in this process, around a degman node in another."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from pathlib import Path

import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from degman_core.messages.builders import BOOL_TYPE, CAMERA_TOPICS, DIAGNOSTICS_TYPE
from degman_ros.dialect import message_class
from ros.cameras import RawCamera

_namespaces = itertools.count()


def wait_for(condition, seconds=20.0, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


class Rig:
    """Each rig has a namespace of its own, so that no node hears another test's camera."""

    def __init__(self, folder, parameters, command=None, namespace=None, config=None, names=None):
        """With a `namespace`, `command` is run as it is. `names` are the config's cameras."""
        if not rclpy.ok():
            rclpy.init()
        self.namespace = (
            f"/rig{os.getpid()}_{next(_namespaces)}" if namespace is None else namespace
        )
        self.node = rclpy.create_node(
            "rig", namespace=self.namespace or "/", start_parameter_services=False
        )
        self.heard = defaultdict(lambda: deque(maxlen=2000))
        self.cameras, self.intruder = [], None
        self._clients = {}
        self.listen("degman/safe", BOOL_TYPE)
        self.listen("diagnostics", DIAGNOSTICS_TYPE, "" if namespace is None else "/")
        for camera in names or parameters.get("cameras", ["camera"]):
            self.listen(f"degman/{camera}/safe", BOOL_TYPE)
            for topic in ("detections", "status"):
                self.listen(f"degman/{camera}/{topic}", CAMERA_TOPICS[topic])
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._spinning = True
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

        self.fault_file, self.log = Path(folder) / "fault", Path(folder) / "node.log"
        self.fault_file.write_text("")
        if command is None:
            command = [sys.executable, Path(__file__).with_name("faulty_node.py"), self.fault_file]
        if namespace is None:
            command = [*command, "--ros-args", "-r", f"__ns:={self.namespace}"]
            for topic in ("/diagnostics", "/clock"):
                command += ["-r", f"{topic}:={self.namespace}{topic}"]
            command += ["--params-file", config] if config else []
            for name, value in parameters.items():
                command += ["-p", f"{name}:={value}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)

    def __enter__(self):
        # A full collection over the recorded messages stops every camera for tenths of a second.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(*self._thresholds[:2], 1 << 30)
        return self

    def __exit__(self, failure, *_):
        gc.set_threshold(*self._thresholds)
        for camera in filter(None, [*self.cameras, self.intruder]):
            camera.stop()
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(15)
        finally:
            self.process.kill()
            self._spinning = False
            self._thread.join()
            self.node.destroy_node()
            if failure:
                print(self.log.read_text())

    def _spin(self):
        while self._spinning:
            self._executor.spin_once(0.05)

    def listen(self, topic, kind, prefix=""):
        record = self.heard[topic]
        return self.node.create_subscription(
            message_class(kind), prefix + topic, lambda m: record.append((time.monotonic(), m)), 20
        )

    def unlisten(self, subscription):
        self._executor.create_task(self.node.destroy_subscription, subscription)

    def camera(self, frames, name="camera", driver=RawCamera, **options):
        self.cameras.append(driver(self.node, f"{name}/image_raw", frames, **options))
        return self.cameras[-1]

    def since(self, topic, start):
        return [message for when, message in list(self.heard[topic]) if when > start]

    def next(self, topic, seconds=20):
        start = time.monotonic()
        return wait_for(lambda: self.since(topic, start), seconds, topic)[0]

    def wait_safe(self, value, start=None, seconds=20, camera=None):
        """When the vehicle's `safe`, or a camera's, first had this value after `start`."""
        start = time.monotonic() if start is None else start
        heard = self.heard[f"degman/{camera}/safe" if camera else "degman/safe"]

        def first():
            return next((when for when, m in list(heard) if when > start and m.data == value), None)

        return wait_for(first, seconds, f"safe to be {value}")

    def stays_safe(self, frames, camera="camera"):
        """Whether it does for so many of this camera's frames."""
        start = time.monotonic()
        wait_for(lambda: len(self.statuses(start, camera)) >= frames, 20 + frames, "frames")
        return {message.data for message in self.since("degman/safe", start)} == {True}

    def statuses(self, start, camera="camera"):
        """As dictionaries."""
        return [
            {"severity": status.level[0], "header": message.header}
            | {entry.key: entry.value for entry in status.values}
            for message in self.since(f"degman/{camera}/status", start)
            for status in message.status
        ]

    def wait_status(self, condition, camera="camera", seconds=20):
        """The next status that meets it."""
        start = time.monotonic()
        try:
            return wait_for(lambda: [*filter(condition, self.statuses(start, camera))], seconds)[0]
        except AssertionError as error:
            said = {(status["fault"], status["cause"]) for status in self.statuses(start, camera)}
            raise AssertionError(f"no status of {camera} fits; they said {said}") from error

    def status(self, camera="camera"):
        return self.wait_status(bool, camera)

    def wait_cause(self, text, camera="camera"):
        return self.wait_status(lambda status: text in status["cause"], camera)

    def wait_fault(self, fault, camera="camera"):
        return self.wait_status(
            lambda status: status["fault"] in fault.named and fault.cause in status["cause"], camera
        )

    def wait_active(self):
        def active():
            reports = self.since("diagnostics", 0)
            return reports and any(
                entry.key == "topic" and entry.value
                for s in reports[-1].status
                for entry in s.values
            )

        wait_for(lambda: active() or self.process.poll() is not None, 120, "the node to activate")
        assert self.process.poll() is None, self.log.read_text()

    def call(self, service, kind, seconds=120, **fields):
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, f"degman/{service}")
            assert self._clients[service].wait_for_service(30)
            # The reply's own channel may be matched a little later than the request's.
            time.sleep(0.2)
        future = self._clients[service].call_async(kind.Request(**fields))
        wait_for(future.done, seconds, service)
        return future.result()

    def set(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call("set_parameters", SetParameters, parameters=parameters).results[0]

    def change(self, *transitions):
        """Whether these lifecycle transitions, by name, all succeed."""
        ids = [getattr(Transition, f"TRANSITION_{name.upper()}") for name in transitions]
        return all(
            self.call("change_state", ChangeState, transition=Transition(id=number)).success
            for number in ids
        )

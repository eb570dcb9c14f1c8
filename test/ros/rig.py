"""A camera and a consumer in this process, around a degman node in another."""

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
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy

from degman_core.messages.builders import CAMERA_TOPICS, DIAGNOSTICS_TYPE, SAFE_TYPE
from degman_ros.dialect import MESSAGES, message_class

_namespaces = itertools.count()


def wait_for(condition, seconds=10.0, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


class FakeCamera:
    """Publishes `make(index)` at a steady rate; None sends nothing."""

    def __init__(self, node, topic, frames, rate=10, kind="sensor_msgs/msg/Image", reliable=True):
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        self.publisher = node.create_publisher(
            message_class(kind), topic, QoSProfile(depth=2, reliability=policy)
        )
        self.frames, self.rate, self.make = frames, rate, self.healthy
        self.sent = 0
        self._first_sent = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def message(self, image, stamp=None):
        message = MESSAGES.image(MESSAGES.header(0), image)
        # Stamped last, so that latency is measured from publication.
        message.header = MESSAGES.header(
            time.time_ns() if stamp is None else round(stamp * 1e9), "lens"
        )
        return message

    def frame(self, index):
        return self.frames[index % len(self.frames)]

    def healthy(self, index):
        return self.message(self.frame(index)) if len(self.frames) else None

    def switch(self, make):
        """Returns when the new behaviour first took effect."""
        self._first_sent.pop(make, None)
        self.make = make
        return wait_for(lambda: self._first_sent.get(make))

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
                self.publisher.publish(message)
                self.sent += 1

    def stop(self):
        self._stopping.set()
        self._thread.join()


class Rig:
    """Each rig has a namespace of its own, so that no node hears another test's camera."""

    def __init__(self, folder, parameters, command=None, namespace=None):
        if not rclpy.ok():
            rclpy.init()
        self.namespace = (
            f"/rig{os.getpid()}_{next(_namespaces)}" if namespace is None else namespace
        )
        self.node = rclpy.create_node(
            "rig", namespace=self.namespace or "/", start_parameter_services=False
        )
        self.heard = defaultdict(lambda: deque(maxlen=2000))
        self.cameras = []
        self.listen("degman/safe", SAFE_TYPE)
        self.listen("diagnostics", DIAGNOSTICS_TYPE)
        for camera in parameters.get("cameras", ["camera"]):
            for topic in ("detections", "s_deg", "status"):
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
        if self.namespace:
            command = [*command, "--ros-args", "-r", f"__ns:={self.namespace}"]
            for topic in (
                "/diagnostics",
                *(f"/{name}/image_raw" for name in parameters.get("cameras", ["camera"])),
            ):
                command += ["-r", f"{topic}:={self.namespace}{topic}"]
            for name, value in parameters.items():
                command += ["-p", f"{name}:={value}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for camera in self.cameras:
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

    def listen(self, topic, kind):
        record = self.heard[topic]
        return self.node.create_subscription(
            message_class(kind), topic, lambda m: record.append((time.monotonic(), m)), 20
        )

    def unlisten(self, subscription):
        self._executor.create_task(self.node.destroy_subscription, subscription)

    def camera(self, frames, name="camera", **options):
        self.cameras.append(FakeCamera(self.node, f"{name}/image_raw", frames, **options))
        return self.cameras[-1]

    def since(self, topic, start):
        return [message for when, message in list(self.heard[topic]) if when > start]

    def next(self, topic, seconds=10):
        start = time.monotonic()
        return wait_for(lambda: self.since(topic, start), seconds, topic)[0]

    def wait_safe(self, value, start=None, seconds=10):
        """When `safe` first had this value after `start`."""
        start = time.monotonic() if start is None else start

        def first():
            return next(
                (
                    when
                    for when, m in list(self.heard["degman/safe"])
                    if when > start and m.data == value
                ),
                None,
            )

        return wait_for(first, seconds, f"safe to be {value}")

    def stays_safe(self, seconds):
        start = time.monotonic()
        time.sleep(seconds)
        return {message.data for message in self.since("degman/safe", start)} == {True}

    def status(self, camera="camera"):
        """The next status of a camera, as a dictionary."""
        (status,) = self.next(f"degman/{camera}/status").status
        return {"severity": status.level[0], **{entry.key: entry.value for entry in status.values}}

    def wait_cause(self, text, camera="camera", seconds=10):
        return wait_for(
            lambda: text in (status := self.status(camera))["cause"] and status,
            seconds,
            f"the cause '{text}'",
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

    def call(self, service, kind, seconds=30, **fields):
        client = self.node.create_client(kind, f"degman/{service}")
        assert client.wait_for_service(30)
        # The reply's own channel may be matched a little later than the request's.
        time.sleep(0.2)
        future = client.call_async(kind.Request(**fields))
        wait_for(future.done, seconds, service)
        return future.result()

    def set(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call("set_parameters", SetParameters, parameters=parameters).results[0]

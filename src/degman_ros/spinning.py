"""Running a node until it is told to stop, with ROS still up for its last words."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from degman_core.errors import DegmanError


class _RosLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger = rclpy.logging.get_logger("degman")
        # rclpy ties a severity to each line of code that logs.
        if record.levelno >= logging.ERROR:
            # A fault can recur with every frame.
            logger.error(record.getMessage(), throttle_duration_sec=1.0)
        elif record.levelno >= logging.WARNING:
            logger.warning(record.getMessage())
        else:
            logger.info(record.getMessage())


def _on_signals(handler: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: handler())


@contextmanager
def ros_session(arguments: list[str] | None) -> Iterator[None]:
    """SIGINT and SIGTERM unwind the block, even during a download or an export."""
    _on_signals(sys.exit)
    # rclpy's own handlers would end the context before the gate could be closed.
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # Such as a params file that does not parse.
        sys.exit(f"degman: ROS cannot start: {error}")
    for log in map(logging.getLogger, ("degman_core", "degman_ros")):
        log.addHandler(_RosLog())
        log.setLevel(logging.INFO)
    try:
        yield
    except DegmanError as error:
        sys.exit(f"degman: {error}")
    finally:
        rclpy.try_shutdown()


def spin(node: Node) -> None:
    """Until SIGINT or SIGTERM, which then let the running callback finish."""
    stop = threading.Event()
    _on_signals(stop.set)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        executor.spin_once(timeout_sec=0.1)

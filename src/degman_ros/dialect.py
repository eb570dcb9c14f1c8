"""Making rclpy's messages, for `degman_core.messages.builders`."""

import array
import importlib
from functools import cache
from typing import Any

from degman_core.errors import DegmanError
from degman_core.frames.frame import Image
from degman_core.messages.builders import Messages


@cache
def message_class(type_name: str) -> Any:
    module, _, name = type_name.replace("/", ".").rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError as error:
        raise DegmanError(
            f"{type_name} needs the ROS package {(error.name or module).partition('.')[0]}, which "
            "is not installed or not sourced"
        ) from error


class _RclpyDialect:
    def make(self, type_name: str, /, **fields: Any) -> Any:
        return message_class(type_name)(**fields)

    def octet(self, value: int) -> bytes:
        return bytes([value])

    def octets(self, data: Image) -> Any:
        # rclpy checks any other sequence byte by byte.
        return array.array("B", data.tobytes())


MESSAGES = Messages(_RclpyDialect())

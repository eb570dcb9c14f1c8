"""What the launch files decide. They run in ROS's own Python, so this needs no library."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_PROFILE, _LOCAL_PROFILE = "fastdds_large_images.xml", "fastdds_large_images_localhost.xml"
_OLD_VARIABLE, _NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
# Each process takes 64 MB, which is all that a container has by default.
_LEAST_SHARED_MEMORY = 256 * 2**20
# glibc otherwise maps and unmaps the memory of each frame, at several ms a time.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "268435456"}


def profile_setting(environment: Mapping[str, str]) -> tuple[str, str]:
    """The variable that Fast DDS reads here, and the name of the shipped profile that fits."""
    variable = _NEW_VARIABLE if environment.get("ROS_DISTRO", "") >= "kilted" else _OLD_VARIABLE
    # Humble keeps to localhost only in the transports that it adds itself.
    return variable, _LOCAL_PROFILE if environment.get("ROS_LOCALHOST_ONLY") == "1" else _PROFILE


def process_environment(environment: Mapping[str, str], config: Path) -> dict[str, str]:
    """What to add for a process that carries frames. `config` holds the shipped profiles."""
    added = {name: value for name, value in _ALLOCATOR.items() if name not in environment}
    variable, profile = profile_setting(environment)
    chosen = {
        name: path for name in (_OLD_VARIABLE, _NEW_VARIABLE) if (path := environment.get(name))
    }
    if chosen:
        shipped = [name for name, path in chosen.items() if Path(path) == config / _PROFILE]
        return added | dict.fromkeys(shipped, str(config / profile))
    has_own = environment.get("FASTDDS_BUILTIN_TRANSPORTS") or any(
        Path().glob("DEFAULT_FAST*_PROFILES.xml")
    )
    if has_own or shutil.disk_usage("/dev/shm").free < _LEAST_SHARED_MEMORY:
        return added
    return added | {variable: str(config / profile)}


def fail_with_process(event: Any, context: Any) -> None:
    """For `on_exit`: makes `ros2 launch` end with status 1, which only an exception does.

    It waits for the launch's own end, or it would take down a whole stack that includes degman.
    """
    from launch.event_handlers import OnShutdown  # The node uses this module without launch.

    def fail(*_: Any) -> None:
        raise RuntimeError(f"{event.process_name} ended with status {event.returncode}")

    if event.returncode and not context.is_shutdown:
        # Last, so that the other processes are told to stop first.
        context.register_event_handler(OnShutdown(on_shutdown=fail, handle_once=True), append=True)

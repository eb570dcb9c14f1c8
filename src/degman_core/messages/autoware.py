"""Autoware's label for each of a detector's classes."""

from collections.abc import Sequence

from degman_core.config import AutowareSettings
from degman_core.errors import DegmanError

# In the order of their numbers in autoware_perception_msgs/ObjectClassification.
LABELS = (
    *("UNKNOWN", "CAR", "TRUCK", "BUS", "TRAILER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN"),
    *("ANIMAL", "HAZARD", "OVER_DRIVABLE", "UNDER_DRIVABLE"),
)
# Older releases of Autoware end at PEDESTRIAN, so a later label is given only on request.
_USUAL = {label.casefold(): label for label in LABELS[:8]} | {
    "person": "PEDESTRIAN",
    "van": "CAR",
    "motorbike": "MOTORCYCLE",
    "bike": "BICYCLE",
    "cyclist": "BICYCLE",
}


def autoware_labels(settings: AutowareSettings, names: Sequence[str]) -> list[int] | None:
    """The label's number for each class id, or None where Autoware's message is not wanted."""
    if not (settings.autoware and names):
        return None
    classes, labels = [name.casefold() for name in names], dict(_USUAL)
    for change in settings.autoware_labels:
        name, _, label = (part.strip() for part in change.rpartition("="))
        if not name or label.upper() not in LABELS:
            raise DegmanError(
                f"autoware_labels: '{change}' is not CLASS=LABEL, with one of: {', '.join(LABELS)}"
            )
        if name.casefold() not in classes:
            raise DegmanError(
                f"autoware_labels: the detector has no class '{name}'; it has: {', '.join(names)}"
            )
        labels[name.casefold()] = label.upper()
    return [LABELS.index(labels.get(name, "UNKNOWN")) for name in classes]

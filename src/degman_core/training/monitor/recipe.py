"""Everything that decides how a monitor is trained."""

from typing import Literal

from pydantic import Field, model_validator

from degman_core.config import Settings
from degman_core.training.views import ViewRecipe, ViewSize


class MonitorRecipe(Settings, frozen=True):
    """The defaults train a shared head in about ten minutes on two cores."""

    seed: int = Field(0, ge=0)
    form: Literal["shared", "auxiliary", "joint"] = Field(
        "shared", description="joint also fine-tunes the detector, under its own loss."
    )
    taps: tuple[int, ...] | Literal["stem", "paper"] = Field(
        "stem", description="Layer indices; the first three; or the paper's for this detector."
    )
    readout: Literal["grid", "cells", "pixels"] = Field(
        "grid", description="Only grid maps soiling and notices rotation."
    )
    attention_heads: int = Field(4, ge=0, description="0 averages over positions.")
    width: int = Field(128, gt=0)
    embedding: int = Field(64, gt=1)

    views: ViewRecipe = ViewRecipe()
    frame_sizes: tuple[ViewSize, ...] = Field(
        ((640, 384), (640, 480), (640, 384), (384, 640), (640, 224)),
        description="Batches take `views.size` and these in turn: the map needs whole frames.",
    )
    rotated_share: float = Field(0.2, ge=0, lt=0.5, description="Twice that in upright frames.")
    pristine_share: float = Field(0.3, gt=0, lt=1)
    hard_negative_share: float = Field(0.1, ge=0, le=1)

    temperature: float = Field(0.1, gt=0)
    pristine_class: bool = Field(True, description="All pristine views are each other's positives.")
    damage_weight: float = Field(6.0, ge=0, description="Ties S_deg to the measured damage.")
    regime_weight: float = Field(1.0, ge=0)
    soiling_weight: float = Field(8.0, ge=0)
    rotation_weight: float = Field(1.0, ge=0)
    teacher: str = Field(
        "", description="A shared monitor to stay close to, so that its calibrations still hold."
    )
    also_succeeds: tuple[str, ...] = Field(
        (), description="Digests of other monitors that have the teacher's embedding."
    )
    teacher_weight: float = Field(2.0, gt=0)
    detection_weight: float = Field(1.0, gt=0, description="For the joint form.")
    prototype_momentum: float = Field(0.99, ge=0, lt=1)

    cached_views: int = Field(16_000, ge=0, description="Views read once through frozen layers.")
    cached_steps: int = Field(2000, ge=0)
    cached_batch: int = Field(96, ge=8)
    learning_rate: float = Field(2e-3, gt=0)

    live_steps: int = Field(0, ge=0, description="Steps on fresh views, which can tune the layers.")
    live_batch: int = Field(64, ge=8)
    live_learning_rate: float = Field(1e-4, gt=0)

    retention_frames: int = Field(1600, ge=8, description="Frames that the whole detector sees.")
    false_alarm_rate: float = Field(0.04, gt=0, lt=1, description="On held-out healthy views.")

    @property
    def view_recipes(self) -> list[ViewRecipe]:
        """Only the grid readout needs more than one size."""
        sizes = (self.views.size, *(self.frame_sizes if self.readout == "grid" else ()))
        return [self.views.model_copy(update={"size": size}) for size in sizes]

    @model_validator(mode="after")
    def _consistent(self) -> "MonitorRecipe":
        if self.cached_steps and self.readout == "pixels":
            raise ValueError("the pixels readout cannot be cached: set cached_steps to 0")
        if self.cached_steps and not self.cached_views:
            raise ValueError("cached_steps needs cached_views")
        if self.form == "joint" and not self.live_steps:
            raise ValueError("the joint form fine-tunes the detector, so it needs live_steps")
        if self.teacher and not self.cached_steps:
            raise ValueError("a teacher needs cached_steps")
        if not self.cached_steps + self.live_steps:
            raise ValueError("cached_steps and live_steps are both 0")
        if self.attention_heads and self.width % self.attention_heads:
            raise ValueError("width must be a multiple of attention_heads")
        return self

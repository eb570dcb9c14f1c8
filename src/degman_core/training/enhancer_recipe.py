"""Everything that decides how an enhancer is trained."""

from typing import Literal

from pydantic import Field

from degman_core.config import Settings
from degman_core.training.views import ViewRecipe, ViewSize

# What a repair can undo gets most of the views; a covered lens has nothing to win back.
_ODDS = {
    **dict.fromkeys(("fog", "sensor_noise"), 5.0),
    **dict.fromkeys(("low_light", "jpeg", "pixelate", "snow", "shake"), 3.0),
    **dict.fromkeys(
        ("white_noise", "impulse_noise", "gaussian_blur", "lens_blur", "ice", "drops"), 2.0
    ),
    **dict.fromkeys(("veil", "jitter", "shimmer"), 1.5),
    **dict.fromkeys(("mud", "glare", "darken", "lab_saturation", "speed_blur"), 0.5),
    **dict.fromkeys(("jpeg2000", "quantisation", "brighten", "mean_shift", "ycbcr_noise"), 0.3),
    **dict.fromkeys(
        ("motion_blur", "hsv_saturation", "linear_contrast", "nonlinear_contrast"), 0.3
    ),
    **dict.fromkeys(("colour_diffusion", "colour_shift", "sharpen", "smear"), 0.1),
    **dict.fromkeys(("blockage", "colour_blocks", "displaced_patches"), 0.0),
    **dict.fromkeys(("dirt", "debris", "raindrops", "film", "dust", "mean_drop"), 0.0),
    **dict.fromkeys(("wrong_stride", "repeated_rows", "lost_slices", "flicker"), 0.0),
    "contrast_boost": 0.0,
}


class PairedViews(ViewRecipe, frozen=True):
    size: ViewSize = (192, 192)
    operator_odds: dict[str, float] = _ODDS
    length_odds: tuple[float, ...] = (7.5, 2.5)
    least_severity: float | None = Field(1.8, ge=0, le=5)
    healthy_share: float = Field(0.15, ge=0, le=1)


class Schedule(Settings, frozen=True):
    batch: int = Field(8, ge=2)
    steps: int = Field(2500, ge=1)
    learning_rate: float = Field(2e-3, gt=0)
    label_weight: float = Field(0.5, ge=0, description="Of the boxes, against that of features.")


class PairedRecipe(Schedule, frozen=True):
    """Pre-training on synthetic pairs."""

    views: PairedViews = PairedViews()
    clean_share: float = Field(0.05, ge=0, lt=1)
    distant_share: float = Field(0.5, ge=0, le=1, description="Mosaics of shrunken images.")
    weather_share: float = Field(0.85, ge=0, le=1, description="Of those, the share in weather.")
    never_repair: tuple[str, ...] = Field(
        ("dark",), description="Real dark frames gain nothing, although synthetic ones do."
    )
    check_scenes: int = Field(
        60, ge=1, description="Held-out scenes that decide where repair helps."
    )


class SelfTrainingRecipe(Schedule, frozen=True):
    """Adapting to real images, under the labels that the detector gives them on a closer look."""

    size: ViewSize = (320, 192)
    steps: int = Field(600, ge=1)
    learning_rate: float = Field(5e-4, gt=0)
    label_weight: float = Field(3.0, gt=0)
    synthetic: int = Field(2, ge=2, description="Views in a batch that keep pre-training alive.")


class UnpairedRecipe(Settings, frozen=True):
    """The paper's two stages. Loss weights and Adam's settings are those of its reference code."""

    size: int = Field(192, ge=64, multiple_of=32, description="Side of the training crops.")
    batch: int = Field(5, ge=2)
    restoration_steps: int = Field(240, ge=0, description="Stage 1; 0 skips it.")
    modulation_steps: int = Field(160, ge=0, description="Stage 2; 0 skips it.")
    discriminator_weights: tuple[float, ...] = Field(
        (0.5, 0.3, 0.2), min_length=1, max_length=3, description="One discriminator for each."
    )
    adversarial: float = Field(5, ge=0)
    cycle: float = Field(10, ge=0)
    identity: float = Field(5, ge=0)
    correlation: float = Field(1000, ge=0)
    correlation_weights: tuple[float, float, float, float] = (1, 2, 3, 4)
    content: float = Field(10, ge=0)
    generator_rate: float = Field(2e-4, gt=0)
    discriminator_rate: float = Field(1e-4, gt=0)
    checkpoints: int = Field(2, ge=1, description="Candidates kept from each stage.")
    keep_last: bool = Field(False, description="Skip the label-free check, for ablations.")


class EnhancerRecipe(Settings, frozen=True):
    seed: int = Field(0, ge=0)
    paired: PairedRecipe = PairedRecipe()
    adaptation: Literal["self_training", "unpaired"] = "self_training"
    self_training: SelfTrainingRecipe = SelfTrainingRecipe()
    unpaired: UnpairedRecipe = UnpairedRecipe()

"""The monitor's loss: the paper's NT-Xent, and terms that make S_deg graded and name its cause."""

import torch
from torch import Tensor
from torch.nn import functional

from degman_core.degradations import REGIMES
from degman_core.manifold import s_deg
from degman_core.models.monitor import MonitorOutput
from degman_core.training.monitor.pairs import Pairs
from degman_core.training.monitor.recipe import MonitorRecipe

# Some operators change next to nothing at their first level.
_HARMLESS = 0.02
_CORRUPT = REGIMES.index("corrupt")
_DAMAGE_STEPS = (0.04, 0.08, 0.15, 0.25, 0.4, 0.6)


def nt_xent(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Rows with equal labels attract each other; all others are negatives."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    similarity = (embeddings @ embeddings.T / temperature).masked_fill(itself, -1e4)
    positive = (labels[:, None] == labels) & ~itself
    return -((similarity.log_softmax(1) * positive).sum(1) / positive.sum(1)).mean()


def damage_loss(scores: Tensor, damage: Tensor) -> Tensor:
    """Ordinal regression, so that S_deg passes each step about where the damage does.

    NT-Xent alone puts mild JPEG as far from the prototype as a muddy lens.
    """
    steps = scores.new_tensor(_DAMAGE_STEPS)
    logits = 3 * ((scores[:, None] + 1e-3) / steps).log()
    return functional.binary_cross_entropy_with_logits(logits, (damage[:, None] > steps).float())


def regime_loss(logits: Tensor, present: Tensor) -> Tensor:
    """Naming any regime of a composition is right."""
    return -logits.log_softmax(1).masked_fill(~present, -1e4).logsumexp(1).mean()


def soiling_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy for each cell, and a soft Dice loss, which keeps small patches in play."""
    sure, soiled = logits[:, 0].sigmoid(), masks[:, 0]
    overlap = (2 * (sure * soiled).sum((1, 2)) + 2) / ((sure**2 + soiled**2).sum((1, 2)) + 2)
    return functional.binary_cross_entropy_with_logits(logits, masks) + 0.25 * (1 - overlap.mean())


def monitor_loss(output: MonitorOutput, pairs: Pairs, recipe: MonitorRecipe) -> Tensor:
    embeddings, damage = output.embedding, pairs.damage
    labels = torch.arange(len(damage), device=damage.device) // 2
    if recipe.pristine_class:
        labels[(damage < _HARMLESS).view(-1, 2).all(1).repeat_interleave(2)] = -1
    loss = nt_xent(embeddings, labels, recipe.temperature)
    known = ~damage.isnan()
    if output.soiling is not None and output.turns is not None:
        loss += recipe.soiling_weight * soiling_loss(output.soiling[known], pairs.masks[known])
        loss += recipe.rotation_weight * functional.cross_entropy(output.turns, pairs.turns.long())
    if pairs.taught.shape[1]:
        # The teacher has met neither, and would call them healthy.
        familiar = (pairs.masks[:, 0].amax((1, 2)) == 0) & ~pairs.regimes[:, _CORRUPT]
        drift = 1 - (embeddings * pairs.taught).sum(1)
        loss += recipe.teacher_weight * (drift * familiar).mean()
    if (damage == 0).any():
        scores = s_deg(embeddings[known], embeddings[damage == 0].mean(0))
        loss += recipe.damage_weight * damage_loss(scores, damage[known])
    if (harmed := damage >= _HARMLESS).any():
        loss += recipe.regime_weight * regime_loss(
            output.regime_logits[harmed], pairs.regimes[harmed]
        )
    return loss

"""The monitor's loss: the paper's NT-Xent, and terms that make S_deg graded and name its cause."""

import torch
from torch import Tensor
from torch.nn import functional

from degman_core.models.monitor import MonitorOutput
from degman_core.training.monitor.pairs import Pairs
from degman_core.training.monitor.recipe import MonitorRecipe

# Some operators change next to nothing at their first level.
_HARMLESS = 0.02
_DAMAGE_STEPS = (0.04, 0.08, 0.15, 0.25, 0.4, 0.6)


def nt_xent(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Rows with equal labels attract each other; all others are negatives."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    similarity = (embeddings @ embeddings.T / temperature).masked_fill(itself, -1e4)
    positive = (labels[:, None] == labels) & ~itself
    return -((similarity.log_softmax(1) * positive).sum(1) / positive.sum(1)).mean()


def damage_loss(s_deg: Tensor, damage: Tensor) -> Tensor:
    """Ordinal regression, so that S_deg passes each step about where the damage does.

    NT-Xent alone puts mild JPEG as far from the prototype as a muddy lens.
    """
    steps = s_deg.new_tensor(_DAMAGE_STEPS)
    logits = 3 * ((s_deg[:, None] + 1e-3) / steps).log()
    return functional.binary_cross_entropy_with_logits(logits, (damage[:, None] > steps).float())


def regime_loss(logits: Tensor, present: Tensor) -> Tensor:
    """Naming any regime of a composition is right."""
    return -logits.log_softmax(1).masked_fill(~present, -1e4).logsumexp(1).mean()


def monitor_loss(output: MonitorOutput, pairs: Pairs, recipe: MonitorRecipe) -> Tensor:
    embeddings, damage = output.embedding, pairs.damage
    labels = torch.arange(len(damage), device=damage.device) // 2
    if recipe.pristine_class:
        labels[(damage < _HARMLESS).view(-1, 2).all(1).repeat_interleave(2)] = -1
    loss = nt_xent(embeddings, labels, recipe.temperature)
    if (damage == 0).any():
        prototype = functional.normalize(embeddings[damage == 0].mean(0), dim=0)
        known = ~damage.isnan()
        loss += recipe.damage_weight * damage_loss(1 - embeddings[known] @ prototype, damage[known])
    if (harmed := damage >= _HARMLESS).any():
        loss += recipe.regime_weight * regime_loss(
            output.regime_logits[harmed], pairs.regimes[harmed]
        )
    return loss

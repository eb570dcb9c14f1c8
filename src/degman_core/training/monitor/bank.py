"""Views that have been read through frozen layers once, for a head to train on many times."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from degman_core.storage import atomic_write
from degman_core.training import ranks
from degman_core.training.loading import generate
from degman_core.training.monitor.pairs import GROUP, Pairs

# Small enough for the layers' outputs to stay in the processor's cache.
BATCH_GROUPS = 2
_SHARD_BATCHES = 32


def build_bank(
    folder: Path,
    views: int,
    kinds: int,
    make: Callable[[int, int], Pairs],
    reader: Callable[[int], Callable[[Pairs], Pairs]],
) -> list[Pairs]:
    """The first `views` views of the stream `make(kind, index)`, as `reader(shard)` reads them.

    Shards take the kinds in turn, and each kind gets a bank of its own. Shards that are already
    in the folder are kept, so a run resumes and a bank can grow.
    """
    count = math.ceil(views / (_SHARD_BATCHES * BATCH_GROUPS * GROUP))
    paths = [folder / f"{shard}.pt" for shard in range(count)]
    missing = [
        shard for shard in range(ranks.rank(), count, ranks.count()) if not paths[shard].exists()
    ]
    indices = [
        shard * _SHARD_BATCHES + batch for shard in missing for batch in range(_SHARD_BATCHES)
    ]
    batches = generate(lambda index: make(index // _SHARD_BATCHES % kinds, index), indices)
    for shard in tqdm(missing, "Caching views", unit="shard", disable=None):
        read = reader(shard)
        with torch.no_grad(), atomic_write(paths[shard]) as scratch:
            torch.save(tuple(_join([read(next(batches)) for _ in range(_SHARD_BATCHES)])), scratch)
    ranks.wait_for_all()
    return [
        _join([Pairs(*torch.load(path, mmap=True)) for path in paths[kind::kinds]])
        for kind in range(min(kinds, count))
    ]


def _join(parts: list[Pairs]) -> Pairs:
    return Pairs(*(torch.cat(column) for column in zip(*parts, strict=True)))


def kept_near(banks: list[Pairs], device: torch.device) -> list[Pairs]:
    """On the GPU if they take under half of its free memory: it would wait for each upload."""
    size = sum(bank.views.nbytes for bank in banks)
    if device.type != "cuda" or 2 * size > torch.cuda.mem_get_info(device)[0]:
        return banks
    return [Pairs(*(column.to(device) for column in bank)) for bank in banks]


def mirrored(pairs: Pairs) -> Pairs:
    """Grids with their cells in reverse order along each row: new layouts at no cost."""
    # The last two values are the cell's place.
    views = torch.cat([pairs.views[:, :-2].flip(3), pairs.views[:, -2:]], 1)
    return pairs._replace(views=views, masks=pairs.masks.flip(3), turns=-pairs.turns % 4)


def draw_batch(bank: Pairs, views: int, rng: np.random.Generator) -> Pairs:
    """This rank's share of a batch, in whole groups, so that pairs keep their negatives."""
    total = len(bank.views) // GROUP
    each = min(ranks.share(views // GROUP), total // ranks.count())
    groups = rng.choice(total, (ranks.count(), each), replace=False)[ranks.rank()]
    rows = torch.from_numpy((groups[:, None] * GROUP + np.arange(GROUP)).ravel())
    rows = rows.to(bank.views.device)
    return Pairs(*(column.index_select(0, rows) for column in bank))

"""Which runs live in lockstep on one GPU."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .checkpoint import saved_cohorts
from .run import Run

USUAL_SIZE = 32  # beyond it, stepping the environments on one core is the limit
MEMORY_SHARE = 0.7  # of what is free; the rest is for CUDA's workspaces and for evaluation


def form(runs: Sequence[Run], out: Path, size: int) -> list[list[Run]]:
    """Cohorts of up to `size`, as even as can be. One that has a checkpoint stays as it was."""
    left = {run.id: run for run in runs}
    cohorts = []
    for ids in saved_cohorts(out) if any(run.entry.public.stacked for run in runs) else ():
        if all(one in left for one in ids):
            cohorts.append([left.pop(one) for one in ids])
    alike = defaultdict(list)
    for run in left.values():
        alike[_shape(run) if run.entry.public.stacked else run.id].append(run)
    for group in alike.values():
        count = -(-len(group) // size)
        cohorts += [group[i::count] for i in range(count)]
    return cohorts


def _shape(run: Run) -> object:
    """Runs share an agent only if it is told the same of them, apart from the seed."""
    return run.entry.id, len(run.tasks), run.spec().num_tasks


def size_that_fits(run: Run, agent_class: type) -> int:
    """How many runs like this one the GPU's free memory holds."""
    spec = run.spec()
    if spec.device == "cpu":
        return 2**31
    one = agent_class(dataclasses.replace(spec, device="cpu"), **run.entry.settings)
    return max(int(MEMORY_SHARE * free_memory(spec.device) / one.device_bytes()), 1)


def free_memory(device: str) -> int:
    import torch

    torch.cuda.empty_cache()
    with torch.cuda.device(device):
        return torch.cuda.mem_get_info()[0]

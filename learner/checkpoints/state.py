"""Everything that a learner knows apart from replay's rows, taken out of it and put back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.errors import UsageError
from rollcast.exploration.strategy import LOCAL
from rollcast.learner.checkpoints.identity import identity
from rollcast.learner.checkpoints.store import Arrays, Checkpoint
from rollcast.learner.learner import Learner
from rollcast.policies.state import to_arrays, to_state

SINCE_FORMAT_2 = ("scales", "input_scale", "return_scale", "reward_range", "noise_share", "policy/value_offset")


def capture(learner: Learner) -> tuple[dict[str, Any], Arrays]:
    """Copies, which later updates leave alone."""
    learner.check_finite()
    facts = {name: {field: getattr(part, field) for field in part.COUNTERS} for name, part in _counted(learner).items()}
    facts["identity"] = identity(learner.plan)
    facts["clock"] = {"train_seconds": learner.train_seconds, "epoch": learner.plan.epoch}
    tensors = dict(_tensors(learner)) | {"rng/cpu": torch.get_rng_state()}
    if learner.device.type == "cuda":
        tensors["rng/cuda"] = torch.cuda.get_rng_state()
    tensors |= {f"average/{index}": mean for index, (mean, _) in enumerate(learner.average.pairs)}
    if learner.settings.priority_alpha:
        tensors["priorities"] = learner.replay.priorities.values[: learner.replay.held]
    if learner.replay.passable is not None:
        tensors["passable"] = learner.replay.passable[: learner.replay.held]
    for index, (_, optimizer) in enumerate(learner.engine.trained):
        for parameter, fields in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{parameter}/{name}": torch.as_tensor(fields[name]) for name in fields}
    arrays = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        for name, tensor in tensors.items()
    }
    for index, strategy in enumerate(learner.agent.strategies):
        arrays |= {f"strategy/{index}/{name}": array for name, array in to_arrays(strategy.get_state()).items()}
    facts["algorithm"], attributes = learner.attributes.save()
    return facts, arrays | {f"algorithm/{name}": array for name, array in attributes.items()}


def restore(learner: Learner, checkpoint: Checkpoint) -> None:
    """In place, and before any graph is captured. Replay's rows must be back already."""
    arrays = checkpoint.arrays
    _restore_parts(learner, checkpoint)
    _restore_algorithm(learner, checkpoint)
    learner.schedule.set_steps(learner.env_steps)
    learner.schedule.set_updates(learner.updates)
    if checkpoint.version == 1:
        learner.scales.adopt()
    if learner.replay.passable is not None and "passable" in arrays:
        learner.replay.passable[: len(arrays["passable"])] = torch.tensor(arrays["passable"])
    for index, (mean, newest) in enumerate(learner.average.pairs):  # a checkpoint need not have one
        mean.copy_(torch.tensor(arrays[f"average/{index}"]) if f"average/{index}" in arrays else newest.detach())
    for index, strategy in enumerate(learner.agent.strategies):
        saved = _under(arrays, f"strategy/{index}/")
        for name in learner.settings.exploration_args:  # these may have been changed on purpose
            saved.pop(LOCAL + name, None)
        strategy.set_state(to_state(saved))
    for index, (_, optimizer) in enumerate(learner.engine.trained):
        state: dict[int, dict[str, Tensor]] = {}
        for path, array in _under(arrays, f"optimizer/{index}/").items():
            parameter, name = path.split("/")
            state.setdefault(int(parameter), {})[name] = torch.tensor(array)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})  # keeps this device's options
    learner.replay.reopen(arrays.get("priorities") if learner.settings.priority_alpha else None)
    torch.set_rng_state(torch.tensor(arrays["rng/cpu"]))
    if learner.device.type == "cuda" and "rng/cuda" in arrays:
        torch.cuda.set_rng_state(torch.tensor(arrays["rng/cuda"]))
    if checkpoint.facts["clock"]["epoch"] != learner.plan.epoch:
        learner.steps_seen = {}  # its workers are gone, and new ones take their numbers
    learner.meter.restart(learner.train_seconds, learner.env_steps, learner.updates)


def _restore_parts(learner: Learner, checkpoint: Checkpoint) -> None:
    lacking = SINCE_FORMAT_2 if checkpoint.version == 1 else ()
    for name, part in _counted(learner).items():
        if not name.startswith(lacking):
            vars(part).update(checkpoint.facts[name])
    for name, tensor in _tensors(learner):
        if name.startswith(lacking):
            continue
        if name not in checkpoint.arrays or checkpoint.arrays[name].shape != tensor.shape:
            raise UsageError(f"The checkpoint is of another model than the run's settings describe (see {name}).")
        tensor.detach().copy_(torch.tensor(checkpoint.arrays[name]))


def _restore_algorithm(learner: Learner, checkpoint: Checkpoint) -> None:
    if "algorithm" in checkpoint.facts:
        lost = learner.attributes.load(checkpoint.facts["algorithm"], _under(checkpoint.arrays, "algorithm/"))
    else:  # it is of a built-in algorithm, whose attributes are tensors that have been there from the start
        tree, fresh = learner.attributes.save()
        newer = {name: fresh[name] for name in fresh.keys() & {"advantage_size"}}  # but for this one of V-trace's
        lost = learner.attributes.load(tree, newer | dict(checkpoint.arrays))
    learner.engine.updates = learner.updates
    if lost:
        owner = learner.settings.algo_name
        learner.notices.append(f"{owner} starts these afresh, since its setup did not make them: {', '.join(lost)}.")


def _counted(learner: Learner) -> dict[str, Any]:
    return {
        "learner": learner,
        "pacer": learner.pacer,
        "scales": learner.scales,
        "input_scale": learner.scales.inputs,
        "return_scale": learner.scales.returns,
        "reward_range": learner.scales.returns.range,
        "meter": learner.meter,
        "replay": learner.replay,
    }


def _tensors(learner: Learner) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in learner.agent.policy.state_dict().items():
        yield f"policy/{name}", tensor
    for index, goal in learner.scales.inputs.goals.items():
        yield f"input_scale/{index}", goal
    yield "return_scale", learner.scales.returns.terms
    yield "noise_share", learner.engine.regulariser.noise
    yield "highest_priority", learner.replay.priorities.highest


def _under(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

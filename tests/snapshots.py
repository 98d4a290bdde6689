"""Short seeded lives of every family, whose numbers pin each reference agent's behaviour.

After raising an agent's `version`, write the numbers again with: python tests/snapshots.py

The suites have only a few distinct states, so rounding on another processor is very unlikely to
change an action, and the numbers then agree to several digits.
"""

import contextlib
import json
import tempfile
from pathlib import Path

from toys import aim_suite, cue_suite

import crlbench

FILE = Path(__file__).with_suffix(".json").resolve()
DQN = {"batch_size": 16, "anneal_steps": 60, "target_every": 25, "filters": 16, "units": 32}
STURDY = {
    "layer_norm": True,
    "return_steps": 3,
    "advantage": 0.6,
    "longest_hold": 5,
    "average_steps": 100,
}
SAC = {"batch_size": 16, "warm_up_steps": 20, "units": 16}
PPO = {"rollout_length": 4, "epochs": 2, "minibatches": 2, "filters": 4, "units": 16}
PQN = {"period": 8, "anneal_steps": 60}
META = {"meta_updates": 20, "kept_pairs": 40, "meta_rate": 0.02}
SAC_META = {"probe_steps": 5, "meta_updates": 5, "meta_batch_size": 16}


def cues(look="bits", num_envs=1):
    return lambda: cue_suite(look, steps=120, sequence="abab", num_envs=num_envs)


def aims():
    return aim_suite(steps=50, sequence="abab")


# For each family: its suite, the settings that its agents share, and each agent's own.
FAMILIES = {
    "dqn": (
        cues(),
        DQN,
        {
            **{name: {} for name in ("reset", "finetune", "multihead", "largebuffer", "packnet")},
            "pt-dqn": {"period": 50, "permanent_rate": 0.01},
            "fame": META | {"cloning_steps": 30, "cloning_weight": 0.3},
            "fame-guided": META | {"guide_steps": 50},
            "random": None,
        },
    ),
    "sturdy dqn": (
        cues(),
        DQN | STURDY,
        {
            **{name: {} for name in ("reset", "experts", "l2", "clear", "l2-init")},
            **{name: {"samples": 16} for name in ("ewc", "mas")},
            "clonex": {"kept_states": 32},
            "shrink-perturb": {},
            "redo": {"period": 40},
            "continual-backprop": {"maturity": 20, "replacement_rate": 1e-3},
            "pt-dqn": {"period": 50, "permanent_rate": 0.01, "blank_permanent": True},
        },
    ),
    "dqn on vectors": (cues("vector"), DQN, {"packnet": {}, "fame": META}),
    "dqn on images": (cues("planes"), DQN, {"finetune": {}}),
    "sac": (
        aims,
        SAC,
        {
            **{name: {} for name in ("reset", "finetune", "average", "packnet")},
            **dict.fromkeys(("fame-kl", "fame-wd"), SAC_META),
        },
    ),
    "ppo": (
        cues("planes", num_envs=2),
        PPO,
        {
            **{name: {} for name in ("reset", "finetune", "multihead", "packnet", "prognet")},
            "fame": {
                "learning_rate": 0.02,
                "meta_rate": 0.003,
                "meta_batch_size": 16,
                "cloning_steps": 24,
                "kept_pairs": 40,
            },
        },
    ),
    "ppo on vectors": (cues("vector", num_envs=2), PPO, {"finetune": {}, "prognet": {}}),
    "pqn": (
        cues("vector"),
        PQN,
        {name: {} for name in ("pqn", "pqn-ewc", "ptq-minhash", "nec")}
        # At its usual rate it fits these few states exactly, and Adam then magnifies the rounding.
        | {"ptq-network": {"transient_rate": 2e-5}},
    ),
    "pt control": ("grid-control", {}, {"ptq": {}, "q-learning": {}}),
    "pt prediction": ("grid-prediction-linear", {}, {"pt-td": {}, "td": {}, "td-reset": {}}),
    "pt networks": ("grid-prediction-image", {}, {"pt-td": {}}),
    "pt successor": ("successor", {}, {"pt-sf": {}, "td-sf": {}}),
    "ptd": ("y-chain", {}, {name: {} for name in ("ptd", "td-lambda", "etd", "etd-variable")}),
    "ptd control": ("cartpole", {}, {"ptd": {}}),
}
CASES = [f"{family}: {agent}" for family, (*_, agents) in FAMILIES.items() for agent in agents]


def snapshot(case):
    """The CF distances depend on every weight, and the curves on every action."""
    family, agent = case.split(": ")
    suite, shared, agents = FAMILIES[family]
    results = crlbench.evaluate(
        agent,
        suite if isinstance(suite, str) else suite(),
        budget="smoke" if isinstance(suite, str) else "quick",
        settings={} if agents[agent] is None else shared | agents[agent],
        quiet=True,
    )

    def by_position(table):
        return [part["score"].sum() for part in table.partition_by("position")]

    return {
        "cost": list(results.runs["updates", "parameters"].row(0)),
        "training": by_position(results.curves),
        "evaluation": by_position(results.evaluations),
        "distances": results.distances.sort("position", "kind")["value"].to_list(),
        "choices": results.diagnostics["text"].drop_nulls().unique(maintain_order=True).to_list(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = [f"  {json.dumps(case)}: {json.dumps(snapshot(case))}" for case in CASES]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")

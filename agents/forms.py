"""Each reference agent's forms, of which the first that fits a suite is used.

The forms name their classes as text, so that listing agents imports none of them.
"""

from typing import Any

from crlbench import Form

Choice = str | tuple[str, str]  # a class, or a class and the one suite that it is for
# By the package that holds a form's class.
FAMILIES = {
    "methods": "Continual methods",
    "pt": "Permanent/Transient",
    "ptd": "Preferential TD",
    "pqn": "MinHash and PQN",
} | dict.fromkeys(["dqn", "sac", "ppo"], "For one learner")


def _forms(summary: str, *choices: Choice, **fit: Any) -> list[Form]:
    split = [(one, ()) if isinstance(one, str) else (one[0], one[1:]) for one in choices]
    package = split[0][0].partition(":")[0].partition(".")[0]
    fit["family"] = "Controls" if fit.get("control") else FAMILIES.get(package, "")
    return [Form(f"{__package__}.{cls}", summary, suites=only, **fit) for cls, only in split]


def _predicting(summary: str, *choices: Choice) -> list[Form]:
    return _forms(summary, *choices, goal="prediction")


def _method(summary: str, cls: str, on: str = "dqn sac ppo") -> list[Form]:
    """The suite picks the learner: SAC for continuous actions, else PPO if it is parallel."""
    target = f"methods:{cls}"
    discrete = _forms(summary, target, gpu=True, parallel="ppo" in on) * ("dqn" in on)
    return discrete + _forms(summary, target, gpu=True, actions="continuous") * ("sac" in on)


_PARALLEL: dict[str, Any] = {"gpu": True, "parallel": True}
_BLIND: dict[str, Any] = {"parallel": True, "control": "learns-nothing"}
_CEILING: dict[str, Any] = {"gpu": True, "control": "ceiling"}
_EXPERTS = "a separate learner for each task, kept between visits"
_CLONEX = "clones the policies that ended the earlier tasks"
_IMAGE, _ROOM = "grid-prediction-image", "minigrid-room"
_FAME, _PTD, _TD_LAMBDA = (
    "fast and meta learners",
    "Preferential TD",
    "TD(λ), with λ = 1 − preference",
)

AGENTS = {
    "random": _forms("uniform random play", "uniform:Random", actions="any", **_BLIND),
    "always-up": _forms("holds UP", ("always_up:AlwaysUp", "atari-freeway"), **_BLIND),
    "constant": _forms("holds the one action that scores best", "constant:Constant", **_BLIND),
    "experts": _forms(_EXPERTS, "dqn:Experts", **_CEILING)
    + _forms(_EXPERTS, "ppo:Experts", parallel=True, **_CEILING)
    + _forms(_EXPERTS, "sac:Experts", actions="continuous", **_CEILING),
    # Methods
    "reset": _method("learns each task from scratch", "Reset"),
    "finetune": _method("keeps learning with one network", "Finetune"),
    "multihead": _method("a shared trunk, and one head a task", "MultiHead"),
    "packnet": _method("freezes a share of the weights for each task", "PackNet"),
    "fame": _method(_FAME, "Fame", "dqn ppo") + _method(_FAME, "FameKL", "sac"),
    "fame-kl": _method("FAME, integrating by likelihood", "FameKL", "sac"),
    "fame-wd": _method("FAME, integrating by Wasserstein distance", "FameWD", "sac"),
    "fame-guided": _method("FAME, whose meta learner guides a fresh fast one", "FameGuided", "dqn"),
    "l2": _method("pulls the weights towards the last task's", "L2"),
    "ewc": _method("l2, weighted by the Fisher information", "EWC"),
    "mas": _method("l2, weighted by the outputs' sensitivity", "MAS"),
    "clear": _method("replays the whole life, and clones its recorded outputs", "CLEAR"),
    "clonex": _method(_CLONEX, "ClonEx", "dqn ppo") + _method(_CLONEX, "ClonExSAC", "sac"),
    "l2-init": _method("pulls the weights towards their first values", "L2Init"),
    "shrink-perturb": _method("mixes the weights with a fresh draw", "ShrinkPerturb"),
    "redo": _method("recycles dormant units", "ReDo"),
    "continual-backprop": _method("keeps replacing the least useful units", "ContinualBackprop"),
    "layer-norm": _method("normalises each hidden layer", "LayerNorm"),
    # Agents that change one learner
    "largebuffer": _forms("a replay that outlasts a task", "dqn:LargeBuffer", gpu=True),
    "pt-dqn": _forms("permanent and transient Q-networks", "dqn:PTDQN", gpu=True),
    "prognet": _forms(
        "a new column for each task, fed by the old ones", "ppo:ProgNet", **_PARALLEL
    ),
    "average": _forms(
        "averages the critic targets of all tasks' agents",
        "sac:Average",
        gpu=True,
        actions="continuous",
    ),
    # The Permanent/Transient family
    "pt-td": _predicting(
        "permanent and transient values",
        ("pt.dopamine:DopaminePT", "dopamine"),
        ("pt.deep:DeepPTTD", _IMAGE),
        "pt.prediction:PTTD",
    ),
    "td": _predicting(
        "TD(0) that learns on",
        ("pt.dopamine:DopamineTD", "dopamine"),
        ("pt.deep:DeepTD", _IMAGE),
        "pt.prediction:TD",
    ),
    "td-reset": _predicting(
        "TD(0), from scratch at each task", ("pt.deep:DeepTDReset", _IMAGE), "pt.prediction:TDReset"
    ),
    "ptq": _forms(
        "permanent and transient action values", ("pt.deep:DeepPTQ", _ROOM), "pt.control:PTQ"
    ),
    "q-learning": _forms(
        "Q-learning that learns on", ("pt.deep:DeepQLearning", _ROOM), "pt.control:QLearning"
    ),
    "q-learning-reset": _forms(
        "Q-learning, from scratch at each task",
        ("pt.deep:DeepQLearningReset", _ROOM),
        "pt.control:QLearningReset",
    ),
    "pt-sf": _predicting(
        "permanent and transient successor features", ("pt.successor:PTSF", "successor")
    ),
    "td-sf": _predicting("successor features that learn on", ("pt.successor:TDSF", "successor")),
    "td-sf-reset": _predicting(
        "successor features, from scratch at each task", ("pt.successor:TDSFReset", "successor")
    ),
    # PTQ with the MinHash memory, and its baselines
    "ptq-minhash": _forms(
        "a permanent network and a MinHash memory", "pqn:PTQMinHash", **_PARALLEL
    ),
    "ptq-network": _forms(
        "PTQ with a network as its transient part", "pqn:PTQNetwork", **_PARALLEL
    ),
    "minhash-only": _forms("PTQ's transient memory alone", "pqn:MinHashOnly", parallel=True),
    "pqn": _forms("Q-learning on rollouts, with no replay", "pqn:PQN", **_PARALLEL),
    "pqn-ewc": _forms("PQN with elastic weight consolidation", "pqn:EWC", **_PARALLEL),
    "nec": _forms("episodic control, keyed by a network", "pqn:NEC", **_PARALLEL),
    # The Preferential TD family. On CartPole, two of them are actor-critics.
    "ptd": _predicting(_PTD, "ptd:PTD") + _forms(_PTD, ("ptd:PTDActorCritic", "cartpole")),
    "td-lambda": _predicting(_TD_LAMBDA, "ptd:TDLambda")
    + _forms(_TD_LAMBDA, ("ptd:TDLambdaActorCritic", "cartpole")),
    "etd": _predicting("Emphatic TD, with a fixed interest", "ptd:ETD"),
    "etd-variable": _predicting("Emphatic TD, with interest by preference", "ptd:ETDVariable"),
}

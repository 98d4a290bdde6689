"""Each reference agent's forms, of which the first that fits a suite is used.

The forms name their classes as text, so that listing agents imports none of them.
"""

from typing import Any

from crlbench import Form

Choice = str | tuple[str, str]  # a class, or a class and the one suite that it is for


def _forms(summary: str, *choices: Choice, **fit: Any) -> list[Form]:
    split = [(one, ()) if isinstance(one, str) else (one[0], one[1:]) for one in choices]
    return [Form(f"{__package__}.{cls}", summary, suites=only, **fit) for cls, only in split]


def _predicting(summary: str, *choices: Choice) -> list[Form]:
    return _forms(summary, *choices, goal="prediction")


random = _forms("uniform random play", "uniform:Random", actions="any", parallel=True)

# The DQN family
_DQN: dict[str, Any] = {"gpu": True}
reset = _forms("learns each task from scratch", "dqn:Reset", **_DQN)
finetune = _forms("keeps learning with one network", "dqn:Finetune", **_DQN)
multihead = _forms("a shared trunk, and one head a task", "dqn:MultiHead", **_DQN)
largebuffer = _forms("a replay that outlasts a task", "dqn:LargeBuffer", **_DQN)
packnet = _forms("freezes a share of the weights for each task", "dqn:PackNet", **_DQN)
pt_dqn = _forms("permanent and transient Q-networks", "dqn:PTDQN", **_DQN)
fame = _forms("fast and meta learners", "dqn:Fame", **_DQN)
fame_guided = _forms("FAME, whose meta learner guides a fresh fast one", "dqn:FameGuided", **_DQN)

# The same methods on PPO, where a suite has several environments at once
_PPO: dict[str, Any] = {"gpu": True, "parallel": True}
reset += _forms(reset[0].summary, "ppo:Reset", **_PPO)
finetune += _forms(finetune[0].summary, "ppo:Finetune", **_PPO)
multihead += _forms(multihead[0].summary, "ppo:MultiHead", **_PPO)
packnet += _forms(packnet[0].summary, "ppo:PackNet", **_PPO)
fame += _forms(fame[0].summary, "ppo:Fame", **_PPO)
prognet = _forms("a new column for each task, fed by the old ones", "ppo:ProgNet", **_PPO)
always_up = _forms("holds UP", ("always_up:AlwaysUp", "atari-freeway"), parallel=True)

# The same methods on SAC, where actions are continuous
_SAC: dict[str, Any] = {"gpu": True, "actions": "continuous"}
reset += _forms(reset[0].summary, "sac:Reset", **_SAC)
finetune += _forms(finetune[0].summary, "sac:Finetune", **_SAC)
packnet += _forms(packnet[0].summary, "sac:PackNet", **_SAC)
fame += _forms(fame[0].summary, "sac:FameKL", **_SAC)
average = _forms("averages the critic targets of all tasks' agents", "sac:Average", **_SAC)
fame_kl = _forms("FAME, integrating by likelihood", "sac:FameKL", **_SAC)
fame_wd = _forms("FAME, integrating by Wasserstein distance", "sac:FameWD", **_SAC)

# The Permanent/Transient family
_IMAGE, _ROOM = "grid-prediction-image", "minigrid-room"
pt_td = _predicting(
    "permanent and transient values",
    ("pt.dopamine:DopaminePT", "dopamine"),
    ("pt.deep:DeepPTTD", _IMAGE),
    "pt.prediction:PTTD",
)
td = _predicting(
    "TD(0) that learns on",
    ("pt.dopamine:DopamineTD", "dopamine"),
    ("pt.deep:DeepTD", _IMAGE),
    "pt.prediction:TD",
)
td_reset = _predicting(
    "TD(0), from scratch at each task", ("pt.deep:DeepTDReset", _IMAGE), "pt.prediction:TDReset"
)
ptq = _forms("permanent and transient action values", ("pt.deep:DeepPTQ", _ROOM), "pt.control:PTQ")
q_learning = _forms(
    "Q-learning that learns on", ("pt.deep:DeepQLearning", _ROOM), "pt.control:QLearning"
)
q_learning_reset = _forms(
    "Q-learning, from scratch at each task",
    ("pt.deep:DeepQLearningReset", _ROOM),
    "pt.control:QLearningReset",
)
pt_sf = _predicting(
    "permanent and transient successor features", ("pt.successor:PTSF", "successor")
)
td_sf = _predicting("successor features that learn on", ("pt.successor:TDSF", "successor"))
td_sf_reset = _predicting(
    "successor features, from scratch at each task", ("pt.successor:TDSFReset", "successor")
)

# PTQ with the MinHash memory, and its baselines
_PQN: dict[str, Any] = {"gpu": True, "parallel": True}
ptq_minhash = _forms("a permanent network and a MinHash memory", "pqn:PTQ", **_PQN)
ptq_network = _forms("PTQ with a network as its transient part", "pqn:PTQNetwork", **_PQN)
minhash_only = _forms("PTQ's transient memory alone", "pqn:MinHashOnly", parallel=True)
pqn = _forms("Q-learning on rollouts, with no replay", "pqn:PQN", **_PQN)
pqn_ewc = _forms("PQN with elastic weight consolidation", "pqn:EWC", **_PQN)
nec = _forms("episodic control, keyed by a network", "pqn:NEC", **_PQN)

# The Preferential TD family. On CartPole, two of them are actor-critics.
_PTD, _TD_LAMBDA = "Preferential TD", "TD(λ), with λ = 1 − preference"
ptd = _predicting(_PTD, "ptd:PTD") + _forms(_PTD, ("ptd:PTDActorCritic", "cartpole"))
td_lambda = _predicting(_TD_LAMBDA, "ptd:TDLambda") + _forms(
    _TD_LAMBDA, ("ptd:TDLambdaActorCritic", "cartpole")
)
etd = _predicting("Emphatic TD, with a fixed interest", "ptd:ETD")
etd_variable = _predicting("Emphatic TD, with interest by preference", "ptd:ETDVariable")

AGENTS = {k.replace("_", "-"): v for k, v in dict(globals()).items() if isinstance(v, list)}

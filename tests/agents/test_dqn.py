"""The DQN family: each method's own rule, and that it learns."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx
from scipy import special, stats
from toys import Cue, assert_same_tables, cue_suite

import crlbench
from crlbench import Spec, Step
from crlbench.agents import dqn, methods
from crlbench.agents.methods.probe import FAST, FRESH, META, Probe, choose
from crlbench.agents.networks import kernel
from crlbench.agents.shared.replay import Replay
from crlbench.core.run import Run
from crlbench.core.suite import Evaluation
from crlbench.jobs.planning import make_entry
from crlbench.scoring.metrics import own_scores, score_matrix
from crlbench.training.loop import Life

FAMILY = ["reset", "finetune", "multihead", "largebuffer", "packnet", "pt-dqn", "fame"]
EAGER = {"anneal_steps": 200}
SPEC = Spec(Cue().observation_space, Cue().action_space, discount=0.5)
STATES = np.random.default_rng(0).random((64, 4, 4, 2)) < 0.5


def final_scores(results):
    matrix = score_matrix(results)
    return dict(matrix.filter(position=matrix["position"].max())["task", "score"].rows())


def feed(agent, steps, rng):
    for _ in range(steps):
        before, after = STATES[rng.integers(64, size=(2, 1))]
        ended = np.array([False])
        agent.observe(Step(before, rng.integers(3, size=1), rng.random(1), after, ended, ended))


def lives(agent, suite, budget="quick", **settings):
    """The life, after each position."""
    entry = make_entry(agent, crlbench.load_suite(suite), budget, settings)
    life = Life(Run(entry, entry.suite.default_sequence, 1), entry.code.load())
    while not life.finished:
        life.advance(1000)
        yield life


@pytest.mark.parametrize("agent", FAMILY)
def test_each_agent_learns_each_task(agent):
    brief = {"cloning_steps": 100} if agent == "fame" else {}  # so that it ends within a task
    results = crlbench.evaluate(agent, cue_suite(), settings=EAGER | brief)
    assert own_scores(results)["own"].to_list() == [1, 1]
    kept = final_scores(results)["a"]
    if agent in ("largebuffer", "packnet", "fame"):
        assert kept == 1
    if agent == "reset":
        assert kept < 1


@pytest.mark.parametrize("look", ["discrete", "vector", "pixels", "planes"])
def test_fame_learns_and_keeps_tasks_on_other_observations(look):
    settings = EAGER | {"meta_updates": 60, "batch_size": 16, "filters": 8, "cloning_steps": 0}
    settings["kept_pairs"] = 100  # from after the exploring
    results = crlbench.evaluate("fame", cue_suite(look, steps=400), settings=settings)
    assert final_scores(results) == {"a": 1, "b": 1}


def test_dqn_learns_breakout():
    suite = crlbench.load_suite("minatar").model_copy(
        update={"sequences": [["breakout"]], "default_sequence": 0}
    )
    results = crlbench.evaluate("reset", suite, steps_per_task=15_000)
    assert final_scores(results)["breakout"] > 3  # random play scores 0.5


@pytest.mark.parametrize("agent", [*FAMILY, "random"])
def test_on_minatar_each_agent_gets_the_budgets_steps_however_much_it_is_evaluated(
    agent, monkeypatch
):
    suite = crlbench.load_suite("minatar").model_copy(
        update={"sequences": [["freeway", "breakout", "freeway"]], "default_sequence": 0}
    )
    cls, observed = make_entry(agent, suite, "smoke").code.load(), []
    observe = cls.observe
    monkeypatch.setattr(
        cls, "observe", lambda self, step: (observed.append(1), observe(self, step))
    )
    few = crlbench.evaluate(agent, suite, budget="smoke")
    assert len(observed) == few.runs["steps"][0] == 3 * 400
    longer = suite.budget("smoke").model_copy(
        update={"evaluation": Evaluation(episodes=3, max_steps=70)}
    )
    many = crlbench.evaluate(
        agent, suite.model_copy(update={"budgets": {"smoke": longer}}), budget="smoke"
    )
    assert_same_tables(few, many, ["curves", "diagnostics"])
    assert few.evaluations.filter(task="freeway")["length"].max() == 50


@pytest.mark.parametrize("agent", FAMILY)
def test_the_pytorch_path_gives_the_compiled_paths_life(agent, monkeypatch):
    def final_outputs():
        *_, life = lives(agent, cue_suite(steps=90), **settings)
        policy = life.agent.policy(0)
        outputs = policy.logits if agent == "fame" else policy.action_values
        return outputs(STATES), type(life.agent.online).__name__

    own = {"fame": {"meta_updates": 5}, "pt-dqn": {"period": 70}}.get(agent, {})
    settings = {"learning_rate": 1e-4} | own
    compiled, name = final_outputs()
    monkeypatch.setattr(kernel, "serves", lambda *sizes: False)
    pytorch, other_name = final_outputs()
    assert (name, other_name) == ("CompiledNetwork", "TorchNetwork")
    np.testing.assert_allclose(pytorch, compiled, atol=1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_the_paper_presets_are_the_published_settings(version):
    suite = crlbench.load_suite(f"minatar@{version}")
    published = {
        "learning_rate": 1e-5, "batch_size": 64, "replay_size": 100_000, "update_every": 1,
        "target_every": 1000, "epsilon": 0.1, "anneal_steps": 0, "filters": 32, "units": 256,
        "layer_norm": False, "return_steps": 1, "advantage": 0, "longest_hold": 1,
        "average_steps": 0,
    }  # fmt: skip
    assert make_entry("reset", suite, "paper").settings == published
    large = make_entry("largebuffer", suite, "paper")
    assert (large.needs, large.settings["replay_size"], large.settings["learning_rate"]) == (
        "nothing", 500_000, 1e-4,
    )  # fmt: skip


def test_targets_bootstrap_unless_the_episode_terminated():
    agent = dqn.DQN(SPEC)
    states = agent.encode(STATES[:2])
    batch = dqn.Batch(states, None, np.array([1.0, 2.0]), states, np.array([False, True]))
    assert agent.targets(batch) == approx([1 + 0.5 * agent.target(states)[0].max(), 2])


def test_targets_come_from_a_network_that_is_copied_only_every_so_often():
    agent, rng = dqn.DQN(SPEC, batch_size=8, target_every=50), np.random.default_rng(0)
    states = agent.encode(STATES)
    batch = dqn.Batch(states, None, np.zeros(64), states, np.zeros(64, bool))
    at_birth = 0.5 * agent.online(states).max(-1)
    feed(agent, 49, rng)
    assert np.abs(0.5 * agent.online(states).max(-1) - at_birth).min() > 1e-4
    np.testing.assert_array_equal(agent.targets(batch), at_birth)
    feed(agent, 1, rng)
    copied = 0.5 * agent.online(states).max(-1)
    feed(agent, 49, rng)
    np.testing.assert_array_equal(agent.targets(batch), copied)


def test_replay_holds_bits():
    *_, life = lives("largebuffer", "minatar", "smoke")
    assert sum(column[0].nbytes for column in life.agent.replay.columns) == 2 * 100 + 8 + 8 + 1


def test_replay_is_a_ring_sampled_uniformly():
    replay = Replay(1500)
    for number in range(4000):
        replay.add(np.array([number]))
    assert replay.in_order()[0].tolist() == list(range(2500, 4000))
    (drawn,) = replay.sample(30_000, np.random.default_rng(0))
    assert stats.chisquare(np.bincount(drawn - 2500, minlength=1500)).pvalue > 0.01
    assert set(replay.sample(500, np.random.default_rng(0), newest=3)[0]) == {3997, 3998, 3999}


def test_what_each_baseline_keeps_at_a_boundary():
    def cross(cls, task):
        agent = cls(Spec(SPEC.observation_space, SPEC.action_space, num_tasks=2))
        agent.begin_task(0)
        feed(agent, 80, np.random.default_rng(0))
        before = agent.online.weights()
        agent.begin_task(task)
        same, head = agent.online.weights() == before, agent.online.mask(*agent.online.head)
        assert len(agent.replay) == 0
        kept = same[~head].all(), same[head].all()
        return *kept, agent.online.steps > 0

    assert cross(dqn.Reset, None) == (False, False, False)
    assert cross(dqn.Finetune, None) == (True, True, True)
    assert cross(dqn.MultiHead, 1) == (True, False, False)
    assert cross(dqn.MultiHead, 0) == (True, True, False)


def test_packnets_outputs_for_a_task_are_bit_identical_until_its_revisit():
    observations = np.random.default_rng(0).random((20, 10, 10, 7)) < 0.1
    history = [
        [life.agent.policy(task).action_values(observations).tobytes() for task in range(3)]
        for life in lives("packnet", "minatar", "smoke")
    ]
    for position, trained in list(enumerate([0, 1, 2, 0, 1, 2, 0]))[1:]:
        for task in range(min(position, 3)):
            unchanged = history[position][task] == history[position - 1][task]
            assert unchanged == (task != trained)


def test_each_task_claims_the_largest_free_weights():
    spec = Spec(gym.spaces.Discrete(3), SPEC.action_space, steps_per_task=10, num_tasks=3)
    (packnet,) = dqn.PackNet(spec, units=2).methods
    first, weights = packnet.network.parts["1.weight"], packnet.network.weights()
    for weights[first] in [1, -6, 2, 5, 0, 3], [4, 9, -3, 9, 1, 2]:
        packnet.claim(weights)
    owners = packnet.network.named(packnet.owner)
    assert np.minimum(owners["1.weight"], 9).ravel().tolist() == [1, 0, 1, 0, 9, 9]
    assert not owners["1.bias"].any() and (owners["5.weight"] == -1).all()
    assert np.flatnonzero(packnet.used_by(0)[first]).tolist() == [1, 3]


def test_pt_dqn_moves_p_towards_the_sum_and_then_decays_t():
    agent, rng = dqn.PTDQN(SPEC, period=129, permanent_rate=0.01), np.random.default_rng(0)
    states, start = agent.encode(STATES), agent.permanent.weights()
    feed(agent, 129, rng)
    np.testing.assert_array_equal(agent.permanent.weights(), start)
    total, old, transient = (
        agent.action_values(states),
        agent.permanent(states),
        agent.online.weights(),
    )
    assert agent.policy(None).action_values(STATES) == approx(total)  # before the decay
    agent.act(STATES[:1])
    np.testing.assert_array_equal(agent.online.weights(), np.float32(0.75) * transient)
    assert np.mean((agent.permanent(states) - total) ** 2) < 0.9 * np.mean((old - total) ** 2)
    assert len(agent.replay) == 129
    assert agent.policy(None).action_values(STATES) == approx(agent.action_values(states))


def test_pt_dqn_consolidates_once_in_each_period(monkeypatch):
    agent, when = dqn.PTDQN(SPEC, period=7), []
    monkeypatch.setattr(agent, "consolidate", lambda: when.append(agent.steps))
    for _ in range(2):
        feed(agent, 14, np.random.default_rng(0))
        agent.act(STATES[:1])
    assert when == [7, 14, 21, 28]


def test_the_released_pt_dqn_keeps_only_p_at_a_switch_and_is_evaluated_on_it():
    released = {"reinitialise": True, "evaluate_on": "permanent"}
    assert make_entry("pt-dqn", crlbench.load_suite("minatar"), "quick", released).needs == (
        "boundaries"
    )
    agents = [dqn.PTDQN(SPEC, period=80, **released) for _ in range(2)]
    for agent in agents:
        feed(agent, 80, np.random.default_rng(0))
    going_on, switched = agents
    assert len(going_on.recent) == 0  # P alone is evaluated once it has absorbed T
    switched.begin_task(None)
    np.testing.assert_array_equal(switched.permanent.weights(), going_on.permanent.weights())
    assert abs(np.corrcoef(switched.online.weights(), going_on.online.weights())[0, 1]) < 0.1
    assert len(switched.replay) == 0
    alone = switched.permanent(switched.encode(STATES))
    assert switched.policy(None).action_values(STATES) == approx(alone)


@pytest.mark.parametrize("base", [dqn.PTDQN, dqn.LargeBuffer])
def test_a_subclass_is_told_what_it_says_it_needs_and_keeps_its_network(base):
    class Hers(base):
        needs = "boundaries"

    assert make_entry(Hers, crlbench.load_suite("minatar"), "smoke").needs == "boundaries"
    before = (agent := Hers(SPEC)).online.weights()
    agent.begin_task(None)
    np.testing.assert_array_equal(agent.online.weights(), before)


def test_pt_dqn_learns_the_error_of_the_sum():
    agent = dqn.PTDQN(SPEC)
    states = agent.encode(STATES[:1])
    batch = dqn.Batch(states, np.array([2]), np.array([1.0]), states, np.array([False]))
    q = agent.action_values(states)[0]
    gradient = agent.loss_gradient(agent.online(states), agent.targets(batch), batch)
    assert gradient[0] == approx([0, 0, 2 * (q[2] - 1 - 0.5 * q.max())], abs=1e-6)


def test_a_probe_scores_finished_pieces():
    probe = Probe(rows=1, steps=7, piece_steps=3)
    for step in range(21):
        probe.record(np.array([step]), np.array([step in (1, 8)]))
    assert probe.finished
    assert probe.results == [
        [[0 + 1, 2 + 3 + 4], [7 + 8, 9 + 10 + 11], [14 + 15 + 16, 17 + 18 + 19]]
    ]


@pytest.mark.parametrize(
    ("results", "by_mean", "by_test"),
    [
        ([[1, 1], [1, 1], [1, 1]], FRESH, FRESH),
        ([[0, 1], [2, 3], [0, 9]], META, FAST),
        ([[0, 1, 0], [1, 2, 1], [8, 9, 8]], META, META),
        ([[0], [1], [2]], META, META),
        ([[0, 1], [5, 6], [2, 3]], FAST, FAST),
    ],
)
def test_fames_choice(results, by_mean, by_test):
    assert (choose(results, "mean"), choose(results, "test")) == (by_mean, by_test)


def test_fame_chooses_meta_for_a_task_that_only_meta_remembers():
    for life in lives("fame", cue_suite(sequence="aba"), cloning_steps=0, **EAGER):
        life.agent.online.load(life.agent.new_weights())
    tables = life.recorder.tables
    choices = {row["position"]: row["text"] for row in tables["diagnostics"]}
    assert choices.keys() == {1, 2} and choices[2] == "meta"
    assert {row["kind"] for row in tables["distances"]} == {"cf_kl", "cf_tv"}


def test_fame_clones_only_after_choosing_meta_and_only_for_a_while():
    def pulls(choice):
        """What each of six updates adds to DQN's gradient, and what cloning should add."""
        agent = dqn.Fame(SPEC, cloning_steps=5, cloning_weight=2.0, update_every=1, batch_size=1)
        (fame,), found = agent.methods, []
        fame.warm_up(choice)
        agent.loss_gradient = lambda values, targets, batch: 0 * values
        agent.online.descend = lambda gradient, rate: found.append(gradient[0])
        for _ in range(6):
            one, no = STATES[:1], np.array([False])
            agent.observe(Step(one, np.array([0]), np.array([0.0]), one, no, no))
        q, logits = (network(agent.encode(one))[0] for network in (agent.online, fame.meta))
        return np.array(found), 2 * (special.softmax(q) - special.softmax(logits))

    assert not pulls(FAST)[0].any()
    found, pull = pulls(META)
    assert found == approx(np.array([pull] * 5 + [0 * pull]), abs=1e-6)


def test_a_guide_acts_less_and_less_for_a_fresh_learner_that_learns_by_dqn_alone():
    agent = dqn.FameGuided(SPEC, guide_steps=1000, epsilon=0)
    (guided,) = agent.methods
    guided.candidates = [fresh := agent.online.copy(agent.new_weights())]
    guided.meta = lambda states: np.eye(3)[[(fresh(states).argmax() + 1) % 3]]
    guided.warm_up(META)
    np.testing.assert_array_equal(agent.online.weights(), fresh.weights())
    assert not agent.teachers
    own = fresh(agent.encode(STATES[:1])).argmax()
    for agent.steps, share in (0, 1), (250, 0.75), (750, 0.25), (1000, 0):
        led = [agent.act(STATES[:1])[0] != own for _ in range(500)]
        assert np.mean(led) == approx(share, abs=0.06 if 0 < share < 1 else 0)


def test_fame_guided_needs_only_what_a_users_file_can_import():
    text = Path(methods.fame_guided.__file__).read_text()
    text = text.replace("..settings", "crlbench.agents.settings")
    Path("hers.py").write_text(re.sub(r"from \.[\w.]+", "from crlbench.agents.methods", text))
    suite, settings = cue_suite(steps=240, sequence="aba"), {"meta_updates": 50}
    ours, hers = (
        crlbench.evaluate(agent, suite, settings=settings)
        for agent in ("fame-guided", "hers.py:FameGuided")
    )
    assert set(hers.diagnostics["text"]) != {"fresh"}
    assert_same_tables(ours, hers)


def test_fames_store_is_thinned_evenly():
    (agent,) = dqn.Fame(SPEC, store_size=12).methods
    for _ in range(3):
        agent.store.add([np.arange(8), np.arange(8)])
    assert [len(actions) for _, actions in agent.store.tasks] == [4, 4, 4]
    assert agent.store.tasks[2][1].tolist() == [0, 2, 4, 6]


def test_divergence_names_the_step_size(capsys):
    with pytest.raises(crlbench.RunError):
        crlbench.evaluate("reset", cue_suite(), settings={"learning_rate": 1e30})
    assert "learning_rate=1e+30" in capsys.readouterr().err

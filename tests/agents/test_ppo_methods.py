"""The continual methods on PPO."""

import dataclasses
import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from toys import Cue, cue_suite

import crlbench
from crlbench import Spec, Step
from crlbench.agents.methods import FAST, FRESH, META
from crlbench.agents.ppo import PPO, Batch, Fame, Finetune, MultiHead, PackNet, ProgNet, Reset
from crlbench.commands.check import lives as checking

ROWS = 4
HEADS = "logits.weight", "logits.bias", "value.weight", "value.bias"
SMALL = {"rollout_length": 8, "epochs": 2, "minibatches": 2, "filters": 4, "units": 32}
METHODS = [Reset, Finetune, MultiHead, PackNet, ProgNet, Fame]
pytestmark = pytest.mark.usefixtures("on_one_thread")


def born(method, look="planes", steps=160, device="cpu", **settings):
    env = Cue(look=look)
    spec = Spec(env.observation_space, env.action_space, ROWS, steps_per_task=steps, num_tasks=3)
    agent = method(dataclasses.replace(spec, device=device), **SMALL | settings)
    agent.look = look
    return agent


def cues(agent, task):
    """A task's three observations, and the action that each pays for."""
    env, pictures = Cue(task, agent.look), []
    for env.cue in range(3):
        pictures.append(env.picture())
    return np.array(pictures), (np.arange(3) + task) % 3


def train(agent, task, steps=None):
    pictures, answers = cues(agent, task)
    rng, ended = np.random.default_rng(agent.steps), np.ones(ROWS, bool)
    for _ in range((steps or agent.spec.steps_per_task) // ROWS):
        shown = rng.integers(3, size=ROWS)
        actions = agent.act(seen := pictures[shown])
        agent.observe(Step(seen, actions, 1.0 * (actions == answers[shown]), seen, ended, ~ended))


def visit(agent, *tasks):
    for task in tasks:
        agent.begin_task(task)
        train(agent, task)
        getattr(agent, "end_task", lambda: None)()
    return agent


def logits(agent, task):
    return agent.policy(task).logits(cues(agent, task)[0])


def skill(agent, task):
    pictures, answers = cues(agent, task)
    return agent.policy(task).action_distribution(pictures)[range(3), answers].mean()


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


@pytest.mark.parametrize("look", Cue.SPACES)
def test_the_default_settings_learn_from_every_kind_of_observation(look):
    results = crlbench.evaluate("finetune", cue_suite(look, 1536, num_envs=ROWS), sequences=[0])
    assert results.evaluations.filter(stage="before")["score"].mean() > 0.85
    assert "cf_kl" in results.distances["kind"]


@pytest.mark.parametrize("name", ["reset", "finetune", "multihead", "packnet", "prognet", "fame"])
def test_it_repeats_resumes_and_is_undisturbed_by_evaluation(name, monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 96)
    monkeypatch.setattr(checking, "OnlyBetweenTasksError", ())  # they are saved inside tasks too
    assert not crlbench.check(name, cue_suite("planes", 96, num_envs=ROWS), settings=SMALL).findings


@pytest.mark.parametrize("method", METHODS)
def test_a_pickle_in_mid_rollout_goes_on_exactly(method):
    agent = visit(born(method), 0)
    agent.begin_task(1)
    train(agent, 1, 20)
    copy = pickle.loads(cloudpickle.dumps(agent))
    for one in agent, copy:
        train(one, 1, 140)
    assert np.array_equal(agent.online.weights(), copy.online.weights())
    assert agent.steps == 320  # probes included


@pytest.mark.parametrize("method", [Finetune, MultiHead, Fame])
def test_methods_live_the_same_first_task_as_reset(method):
    weights = [visit(born(one), 0).online.weights() for one in (method, Reset)]
    assert np.array_equal(*weights)


@pytest.mark.parametrize(
    ("method", "settings", "new"),
    [
        (Reset, {}, "all"),
        (Finetune, {}, "none"),
        (Finetune, {"reset_heads": True}, "heads"),
        (MultiHead, {}, "heads"),
    ],
)
def test_what_a_baseline_renews_at_a_boundary(method, settings, new):
    agent = visit(born(method, **settings), 0)
    before = agent.online.named()
    agent.begin_task(1)
    wanted = {"all": set(before), "none": set(), "heads": set(HEADS)}[new]
    assert changed(before, agent.online.named()) == wanted
    assert not (agent.online.steps or agent.online.mean.any() or agent.online.square.any())


def test_multihead_finds_a_tasks_heads_as_it_left_them():
    agent = visit(born(MultiHead), 0)
    before = agent.online.named()
    visit(agent, 1).begin_task(0)
    assert changed(before, agent.online.named()) == before.keys() - HEADS


@pytest.mark.parametrize("look", ["pixels", "vector"])
@pytest.mark.parametrize("method", [PackNet, ProgNet])
def test_old_tasks_logits_stay_bit_identical(method, look):
    agent, kept = born(method, look), {}
    for task in 0, 1, 0, 2:
        visit(agent, task)
        assert not np.array_equal(logits(agent, task), kept.get(task))
        kept[task] = logits(agent, task)
        assert all(np.array_equal(logits(agent, old), kept[old]) for old in kept)
        assert np.isfinite(logits(agent, 2)).all()


def test_packnet_prunes_between_rollouts_to_its_share():
    agent = born(PackNet, steps=200)  # 0.8 of it is five rollouts
    agent.begin_task(0)
    train(agent, 0, 156)
    assert agent.online.named()["towers.0.2.weight"].all()
    train(agent, 0, 44)
    dense = agent.online.named()["towers.0.2.weight"]
    assert np.count_nonzero(dense) == dense.size // 3
    assert [born(PackNet, steps=n).methods[0].prune_after for n in (220, 12)] == [160, 12]


@pytest.mark.parametrize("layer", [0, 2, 4])
def test_prognets_second_column_reads_every_layer_of_its_first(layer):
    agent = visit(born(ProgNet, "pixels", steps=32), 0, 1)
    before = logits(agent, 1)
    agent.online.module.towers[0][0].earlier[0][layer].bias += 1
    assert not np.allclose(logits(agent, 1), before)
    sizes = [column.count for column in agent.columns]
    laterals = 8 * 4 * 4 * 4 + 8 * 3 * 3 * 8 + 32 * 8  # each shaped like its layer, with no bias
    assert agent.parameter_count == sum(sizes) and sizes[1] == sizes[0] + laterals


def two_tasks(method, device="cpu"):
    agent = born(method, "vector", 960, device, learning_rate=0.01)
    if method is Fame:
        agent.methods[0].meta_rate = 0.03
    return visit(agent, 0, 1)


@pytest.mark.parametrize("method", [PackNet, ProgNet, Fame])
def test_it_keeps_both_tasks(method):
    agent = two_tasks(method)
    assert min(skill(agent, 0), skill(agent, 1)) > 0.75  # chance is a third


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", [PackNet, ProgNet, Fame])
def test_it_keeps_both_tasks_on_a_gpu(method):
    agent = two_tasks(method, "cuda")
    assert min(skill(agent, 0), skill(agent, 1)) > 0.75


def test_fame_is_scored_by_its_fast_learner_and_then_by_its_meta_learner():
    agent = born(Fame)
    agent.begin_task(None)
    train(agent, 0)
    pictures = cues(agent, 0)[0]
    assert np.array_equal(logits(agent, 0), agent.predict(pictures)[0])
    updates = agent.updates
    agent.end_task()
    assert agent.updates - updates == 10 * (160 // 64)  # ten passes, after the first task too

    # The meta learner trains on the very inputs that it acts on.
    ((states, _),) = agent.methods[0].store.tasks
    trained = agent.methods[0].meta.outputs(agent.restore(states))[:, :-1]
    acted = agent.policy(None).logits(agent.storage.restore(states))
    assert np.array_equal(trained.detach(), acted)


def test_fame_keeps_each_tasks_last_pairs_whatever_happens_to_the_rollout():
    class Watched(Fame):
        def observe(self, step):
            lived.extend(zip(map(bytes, step.observations), step.actions, strict=True))
            super().observe(step)
            step.observations[:] = 0

    lived = []
    agent = visit(born(Watched, kept_pairs=100), 0, 1)
    for (states, actions), end in zip(agent.methods[0].store.tasks, (160, 320), strict=True):
        kept = zip(map(bytes, agent.storage.restore(states)), actions, strict=True)
        assert sorted(kept) == sorted(lived[end - 100 : end])


@pytest.mark.parametrize("best", [FRESH, FAST, META])
def test_fame_probes_by_playing_and_warms_up_from_the_best(best):
    agent = visit(born(Fame, steps=192, cloning_steps=64), 0)
    agent.begin_task(None)
    before, updates = agent.online.weights(), agent.updates
    fresh = agent.methods[0].candidates[FRESH].weights()
    pictures, no = cues(agent, 0)[0][[0] * ROWS], np.zeros(ROWS, bool)
    for candidate in np.repeat([FRESH, FAST, META], 4):  # each a twelfth of the task
        rng = pickle.loads(pickle.dumps(agent.rng))
        weights = [fresh, before, agent.methods[0].meta.weights()][candidate]
        actions = agent.act(pictures)
        assert np.array_equal(actions, agent.policy_of(weights)(pictures, rng))
        agent.observe(Step(pictures, actions, no + (candidate == best), pictures, no, no))
    assert agent.diagnostics() == {"warm_up": ("fresh", "fast", "meta")[best]}
    assert (agent.updates, agent.rollout, agent.schedule_steps) == (updates, [], 144)
    assert np.array_equal(agent.online.weights(), fresh if best == FRESH else before)
    assert bool(agent.online.steps) == (best != FRESH)

    cloned, update = [], agent.update
    agent.update = lambda *given: cloned.append(len(given) == 7) or update(*given)
    meta = agent.methods[0].meta.weights()
    train(agent, 0, 96)
    assert cloned == [best == META] * 8 + [False] * 4
    assert np.array_equal(agent.methods[0].meta.weights(), meta)


def test_the_cloning_loss_is_half_the_kl_from_the_meta_learner():
    agent = born(Fame, cloning_weight=3.0)
    (fame,), losses = agent.methods, []
    fast, meta = torch.tensor([[0.5, 0.25, 0.25]] * 2), torch.tensor([[0.8, 0.1, 0.1]] * 2)
    batch = Batch(torch.tensor([0, 1]), fast.log(), torch.zeros(2), torch.tensor([1.0, 2.0]))
    plain = PPO.loss(agent, fast.log(), torch.zeros(2), batch).item()
    fame.warm_up(META)
    outputs = torch.column_stack([fast.log(), torch.zeros(2)]).requires_grad_()
    agent.online.outputs = lambda states: outputs
    agent.online.minimise = lambda loss, *_: losses.append(loss.item())
    for teacher in fast.log(), meta.log() + 7:
        agent.update(0.1, np.zeros(2), *batch, teacher)
    kl = 0.8 * np.log(0.8 / 0.5) + 0.2 * np.log(0.1 / 0.25)
    assert losses == pytest.approx([plain, plain + 3 * kl / 2], abs=1e-5)


def test_recent_states_come_from_the_unfinished_rollout_of_a_short_task():
    agent = born(Finetune)
    agent.begin_task(None)
    train(agent, 0, 2 * ROWS)
    assert agent.last_rollout is None
    batch = agent.recent_batch(200)
    acted_on = np.concatenate([step[2] for step in agent.rollout])  # the logits, as yet unchanged
    drawn = agent.network(batch.states)[:, :-1].detach().numpy()
    same = np.isclose(drawn[:, None], acted_on, rtol=0, atol=1e-6).all(-1)
    assert same.any(0).all() and same.any(1).all()
    assert len(agent.rollout) == 2


def test_a_task_that_ends_during_the_probe_leaves_the_meta_learner_as_it_was():
    agent = visit(born(Fame), 0)
    before = logits(agent, 0)
    agent.begin_task(None)
    train(agent, 1, 8)
    agent.end_task()
    assert (
        np.array_equal(logits(agent, 0), before)
        and len(visit(agent, 1).methods[0].store.tasks) == 2
    )

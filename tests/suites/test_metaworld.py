import pickle
import warnings

import numpy as np
import pytest
from metaworld.policies import ENV_POLICY_MAP
from toys import spy

import crlbench
from crlbench.core.run import Run
from crlbench.core.suite import Evaluation
from crlbench.jobs.planning import make_entry
from crlbench.suites.metaworld.env import MetaWorld
from crlbench.training.building import make_env
from crlbench.training.evaluation import play
from crlbench.training.loop import Life

FAME, CW10, CW20 = map(crlbench.load_suite, ["metaworld", "cw10", "cw20"])
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (200, 4)).astype(np.float32)


def trajectory(env, steps=20):
    return np.array([env.step(action)[0] for action in ACTIONS[:steps]])


def test_the_suites_declare_the_published_protocols():
    assert [len(sequence) for sequence in FAME.sequences] == [10] * 3
    assert CW20.sequences == [CW10.sequences[0] * 2]
    assert len(FAME.tasks | CW10.tasks) == 25
    for suite, expected in (FAME, ("hidden", "fixed")), (CW20, ("visible", "random")):
        assert {(t.kwargs["goal"], t.kwargs["layout"]) for t in suite.tasks.values()} == {expected}


def test_version_2_adds_two_tasks_and_nine_seeds_to_quick_and_changes_nothing_else():
    first = crlbench.load_suite("metaworld@1")
    (tasks,) = first.sequences_at("quick")
    assert FAME.sequences_at("quick") == [[*tasks, "handle-press", "button-press"]]
    assert FAME.budget("quick").seeds == [*range(1, 13)]
    assert FAME.sequences == first.sequences and FAME.budget("paper") == first.budget("paper")
    assert all(FAME.tasks[name] == task for name, task in first.tasks.items())


@pytest.mark.parametrize("task", sorted(FAME.tasks | CW10.tasks))
def test_the_scripted_expert_succeeds_and_a_copy_goes_on_exactly(task):
    env, expert = MetaWorld(task, "visible", "random"), ENV_POLICY_MAP[f"{task}-v3"]()
    seen, successes = env.reset(seed=1)[0], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of its large gains
        while len(successes) < 200 and not any(successes):
            assert env.observation_space.contains(seen) and seen[-3:].any()
            seen, *_, info = env.step(expert.get_action(seen.astype(float)).clip(-1, 1))
            successes.append(info["success"])
    assert successes[-1] and not successes[0]
    env.reset()  # a later episode must not depend on what the earlier one did
    trajectory(env, 5)
    np.testing.assert_array_equal(trajectory(pickle.loads(pickle.dumps(env))), trajectory(env))


def test_one_successful_step_makes_a_successful_episode():
    expert, steps = ENV_POLICY_MAP["window-close-v3"](), iter(range(200))

    def policy(observations, rng):
        """Closes the window, and then drifts off."""
        wanted = expert.get_action(observations[0].astype(float)).clip(-1, 1)
        return [wanted if next(steps) < 120 else ACTIONS[0]]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (episode,) = play(policy, CW10, "window-close", Evaluation(episodes=1), 0).episodes
    assert (episode.score, episode.length) == (1, 200) and episode.measures["return"] > 100


def test_seeds_choose_random_layouts_and_leave_numpy_alone():
    np.random.seed(0)
    env = make_env(CW10, "push")
    first, again, other = (
        np.vstack([env.reset(seed=seed)[0], trajectory(env), env.reset()[0]]) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert len({tuple(goal) for goal in (first[0, -3:], first[-1, -3:], other[0, -3:])}) == 3
    assert np.random.random() == np.random.RandomState(0).random()


def test_a_fixed_layout_follows_the_run_and_every_agent_and_evaluation_sees_it():
    def starts(told, seed):
        class Watcher(spy(told)):
            evaluated = None

            def act(self, observations):
                return ACTIONS[:1]

            def policy(self, task):
                def policy(observations, rng):
                    self.evaluated = self.evaluated or tuple(observations[0])
                    return ACTIONS[:1]

                return policy

        suite = FAME.with_sequences("smoke", [["door-close"]]).with_steps("smoke", 201)
        life = Life(Run(make_entry(Watcher, suite, "smoke"), 0, seed), Watcher)
        life.advance(100)
        steps = life.agent.steps
        assert [i for i, step in enumerate(steps) if step.truncated[0]] == [199, 200]
        assert not any(step.terminated[0] or step.observations[0, -3:].any() for step in steps)
        return {*(tuple(steps[i].observations[0]) for i in (0, 200)), life.agent.evaluated}

    assert len(first := starts("nothing", 1)) == 1
    assert first == starts("task-id", 1) != starts("nothing", 2)


def test_every_method_takes_the_same_steps():
    agents = ["reset", "finetune", "average", "packnet", "fame-kl", "fame-wd"]
    results = crlbench.evaluate(agents, "metaworld", budget="smoke", steps_per_task=80)
    assert set(results.runs["steps"]) == {2 * 80} and results.runs["updates"].min() > 0
    assert set(results.distances["kind"]) == {"cf_kl", "cf_w2"}


def test_a_wrong_task_is_named():
    with pytest.raises(ValueError, match="no task 'door-slam'"):
        MetaWorld("door-slam", "hidden", "fixed")


def test_another_release_of_mujoco_is_refused(monkeypatch):
    monkeypatch.setattr("mujoco.__version__", "3.5.0")
    with pytest.raises(crlbench.UsageError, match=r"MuJoCo 3\.3\.0, and this is 3\.5\.0"):
        crlbench.evaluate("random", "metaworld", budget="smoke")

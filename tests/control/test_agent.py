import copy
import inspect
import itertools
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import proxygp
from proxygp import Agent
from proxygp.control import pendulum
from proxygp.control.data.transitions_file import write_transitions
from proxygp.control.settings import AgentSettings
from proxygp.errors import InputError

SMALL = {"width": 16, "horizon": 5, "trajectories": 32}


def distance(state, action, next_state):
    return -next_state[..., 0].abs()


def same(a, b):
    torch.testing.assert_close(a.experience.all(), b.experience.all(), rtol=0, atol=0)
    assert (a.episode, a.dynamics.rows) == (b.episode, b.dynamics.rows)


def test_it_swings_the_pendulum_up_in_its_first_episode(play, device):
    env = gymnasium.make("Pendulum-v1")
    rewards = play(Agent(env, pendulum.reward, device=device), env, 200)
    assert rewards[:30].mean() < -2 < -0.1 < rewards[-30:].mean()


@pytest.mark.parametrize("centre", [0, 101325, 1e7])
@pytest.mark.parametrize("given", [True, False])
def test_a_state_far_from_zero_is_controlled_as_well(tank, play, centre, given):
    def reward(state, action, next_state):
        return -(next_state[..., 0] - centre).abs()

    rewards = play(Agent(tank(), reward if given else None, **SMALL), tank(centre), 60)
    assert rewards[-10:].mean() > (-0.02 if given else -0.15)


def test_a_function_that_takes_only_float32_gets_it(tank, play):
    def reward(state, action, next_state):
        return -((next_state - 5000) @ torch.ones(1)).abs()

    assert play(Agent(tank(), reward, **SMALL), tank(5000), 40)[-1] > -0.05


def test_it_learns_to_avoid_endings_with_discrete_actions(play):
    env = gymnasium.make("CartPole-v1")
    agent = Agent(env, learn_every=20)
    lengths = (len(play(agent, env, 150, seed)) for seed in range(12))
    assert 150 in lengths


def test_the_model_is_updated_on_schedule(tank, play):
    def rows(steps, **settings):
        agent = Agent(tank(), distance, **SMALL, **settings)
        play(agent, tank(), steps)
        return agent.dynamics.rows

    assert rows(6, random_steps=7) == 0
    assert rows(14, random_steps=7, learn_every=4) == 12
    assert rows(14, random_steps=7, learn_every=None) == 7
    assert rows(14, random_episodes=1, learn_every=1) == 0
    assert rows(3, random_steps=0, learn_every=1) == 3


def test_a_prior_that_is_not_retuned_is_fixed_only_once_it_has_enough_rows(tank, play):
    agent = Agent(tank(), distance, retune=False, learn_every=100, **SMALL)
    play(agent, tank(), 300)
    assert (agent.dynamics.rows, agent.dynamics.model.tuning.rows) == (300, 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0], 0, [1]), r"shape \(2,\), and its space has shape \(1,\)"),
        (([1], [0], 0, [[1], [2]]), "batch of 2"),
        (([1], [0], 0, [np.inf]), "infinite"),
        (([1], [2], 0, [1]), "outside the action space"),
        (([1], [0], np.nan, [1]), "reward is NaN"),
        (([1], [0], -1e9, [1]), r"reward is -1e\+09"),
        (([1], [0], 0, [1e200]), r"Entry 0 of the observation is 1e\+200"),
        (([1e8], [0], 0, [1]), r"Entry 0 of the observation is 1e\+08"),
        *((([1], [0], 0, [1], flag), "True or False") for flag in ("False", np.nan, {}, 2)),
    ],
)
def test_a_bad_transition_is_named_and_changes_nothing(tank, play, arguments, message):
    agent, twin = (Agent(tank(), distance, **SMALL) for _ in range(2))
    for own in (agent, twin):
        play(own, tank(), 12)
    with pytest.raises(InputError, match=message):
        agent.observe(*arguments)
    with pytest.raises(InputError, match="shape"):
        agent.act([1, 2])
    same(agent, twin)
    assert agent.act([1]) == twin.act([1])


def test_a_saved_agent_goes_on_as_it_would_have(tank, play, tmp_path):
    model = proxygp.Regressor(width=8, max_steps=20)
    agent = Agent(tank(), distance, 3, model=model, planner="mppi", horizon=4, trajectories=20)
    play(agent, tank(), 17)
    settings = agent.dynamics.model.settings
    assert (settings.width, settings.max_steps, settings.calibrate) == (8, 20, False)
    agent.save(tmp_path / "agent.pt")
    with pytest.raises(InputError, match=r"Agent.load\(path, reward=...\)"):
        Agent.load(tmp_path / "agent.pt")
    loaded = Agent.load(tmp_path / "agent.pt", reward=distance)
    for own in (agent, loaded):
        play(own, tank(), 8)
    same(agent, loaded)


def test_a_file_cannot_name_code_from_elsewhere(tmp_path):
    Agent(gymnasium.make("Pendulum-v1"), pendulum.reward).save(path := tmp_path / "agent.pt")
    assert Agent.load(path).task.reward is pendulum.reward
    content = torch.load(path)
    content["agent"]["task"]["functions"]["reward"] = "torch.addcmul"
    torch.save(content, path)
    with pytest.raises(InputError, match="holds no code"):
        Agent.load(path)


def test_predict_takes_batches_and_leaves_the_agent_alone(tank, play):
    agent, twin = (Agent(tank(), distance, **SMALL) for _ in range(2))
    for own in (agent, twin):
        play(own, tank(), 30)
    actions, state = agent.predict(np.array([[0.6], [-0.6]]), None, np.ones(2, bool))
    assert actions.shape == (2, 1) and actions[0] < -0.2 < 0.2 < actions[1]
    _, kept = agent.predict(np.array([[0.5], [-0.5]]), state, np.array([False, True]))
    assert kept[0] is state[0] and kept[1] is not state[1]
    assert agent.predict(np.array([0.6]))[0] == actions[0]
    assert agent.act([1]) == twin.act([1])


def test_a_users_planner_gets_values_to_maximise(tank, play):
    class Bang:
        def policy(self, actions, generator):
            plans = torch.tensor([[[-1.0, 0, 1]]])
            return lambda returns: plans[0, :, returns(plans).argmax()]

    assert isinstance(Bang(), proxygp.Planner)
    agent = Agent(tank(), distance, planner=Bang(), width=16, explore=0)
    assert play(agent, tank(), 30)[-1] > -0.06
    assert set(agent.experience.all().actions[10:, 0].tolist()) <= {-1, 0, 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"explore": -1}, "explore must be"),
        ({"horizen": 5}, "no setting horizen"),
        ({"planner": object()}, "policy"),
        ({"horizon": 2000, "trajectories": 5000, "paths": 256}, "Lower planner.horizon"),
        ({"model": "gp"}, "proxygp.Regressor"),
        ({"likelihood": "counts"}, "likelihood must be"),
        ({"dynamics": torch.add}, "needs env.reward"),
    ],
)
def test_bad_settings_are_refused(tank, settings, message):
    with pytest.raises(InputError, match=message):
        Agent(tank(), **settings)


@pytest.fixture
def logged(tank, play, tmp_path):
    agent = Agent(tank(), distance, random_episodes=1)
    play(agent, tank(), 30)
    write_transitions(tmp_path / "log.csv", agent.task, agent.experience.all())
    return tmp_path / "log.csv", agent.experience.all()


def test_logged_transitions_replace_the_random_start(tank, play, logged):
    path, seen = logged
    agent = Agent(tank(), distance, data=path, **SMALL)
    torch.testing.assert_close(agent.experience.all()[1:], seen[1:], rtol=0, atol=0)
    assert agent.predict([1])[0] < -0.2
    assert play(agent, tank(), 10)[-1] > -0.4


@pytest.mark.parametrize(
    ("line", "cell", "value", "message"),
    [
        (1, 1, "level", "lacks the column 'state_0'"),
        (1, 0, "state_1", "has the unknown column 'state_1'"),
        (4, 4, "nan", "line 4, column 'next_state_0': 'nan'"),
        (5, 3, "", "line 5, column 'reward'"),
        (5, 3, "-1e9", "line 5, column 'reward': '-1e9' would drown"),
        (6, 2, "1.5", "line 6, column 'action_0': '1.5' is outside"),
        (7, 5, "2", "line 7, column 'terminated'"),
        (8, 5, "0,0", "(?i)line 8.* 7 "),
    ],
)
def test_bad_logs_are_refused_by_column_and_line(tank, logged, line, cell, value, message):
    rows = [text.split(",") for text in logged[0].read_text().splitlines()]
    rows[line - 1][cell] = value
    logged[0].write_text("\n".join(map(",".join, rows)))
    with pytest.raises(InputError, match=message):
        Agent(tank(), data=logged[0])


@pytest.mark.parametrize(("separator", "decimal"), [(";", ","), ("\t", ".")])
def test_a_log_as_a_spreadsheet_saves_it_gives_the_same_rows(tank, logged, separator, decimal):
    path, seen = logged
    table = pd.read_csv(path).astype({"terminated": bool})
    table.rename(columns=str.title).to_csv(path, sep=separator, decimal=decimal, index=False)
    torch.testing.assert_close(
        Agent(tank(), data=path).experience.all()[1:], seen[1:], rtol=0, atol=0
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_reset_in_place_of_a_last_state_is_not_learned(tank, tmp_path, shuffled):
    # The first episode ends, and a time limit cuts the second.
    path = [(1, 0, 0.1), (1, 0.1, 0.2), (1, 0.2, 5), (2, 5, 5.1), (2, 5.1, 9), (3, 9, 9.1)]
    log = pd.DataFrame(path, columns=["episode", "state_0", "next_state_0"]).assign(action_0=1)
    log = log.assign(reward=[0, 0, -7, 0, 0, 0], terminated=[0, 0, 1, 0, 0, 0])
    log.iloc[[4, 2, 0, 5, 3, 1] if shuffled else slice(None)].to_csv(
        tmp_path / "log.csv", index=False
    )
    with pytest.warns(match="2 episodes end with the next one's first state"):
        seen = Agent(tank(), data=tmp_path / "log.csv").experience.all()
    kept = torch.column_stack([seen.states, seen.rewards, seen.terminated]).tolist()
    assert sorted(kept) == [[0, 0, 0], [0.1, -7, 1], [5, 0, 0], [9, 0, 0]]


@pytest.mark.parametrize("by", ["act", "predict"])
def test_a_loop_that_keeps_the_environments_own_array_learns_the_motion(tank, by):
    env = tank()
    agent, observation = Agent(env, distance, **SMALL), env.reset()[0]
    for _ in range(15):
        action = (
            agent.act(observation)
            if by == "act"
            else agent.predict(observation, deterministic=False)[0]
        )
        after, reward, *_ = env.step(action)
        agent.observe(observation, action, reward, observation := after)
    seen = agent.experience.all()
    torch.testing.assert_close(seen.next_states - seen.states, 0.1 * seen.actions)
    assert agent.dynamics.rows == 15 and len(seen.actions[:10].unique()) == 10
    with pytest.warns(match="one array as both observations"):
        agent.observe(after, action, reward, after)


def test_a_copy_of_an_agent_that_has_acted_works_alone(tank, play):
    agent = Agent(tank(), distance, **SMALL)
    play(agent, tank(), 15)
    for twin in (pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent)):
        assert twin.predict([1])[0] == agent.predict([1])[0]
        assert twin.act([1]) < 0 and twin.episode == 1
        play(twin, tank(), 5)
    assert (agent.dynamics.rows, twin.dynamics.rows) == (15, 20)


@pytest.mark.parametrize("bonus", [0, 5])
def test_an_ending_that_would_stop_the_costs_gets_a_warning(tank, play, recwarn, bonus):
    def reward(state, action, next_state):
        return bonus + distance(state, action, next_state)

    play(Agent(tank(), reward, termination=lambda state: state[..., 0] > 0, **SMALL), tank(), 10)
    assert any("head for the ending" in str(w.message) for w in recwarn) == (bonus == 0)


def test_an_agent_needs_no_tables():
    check = "import sys, proxygp; proxygp.Agent; assert 'proxygp.tables' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("resets", [True, False])
@pytest.mark.parametrize(("name", "limit"), [("Pendulum-v1", 8), ("CartPole-v1", 500)])
def test_a_vector_environment_s_reset_is_never_learned(name, limit, resets):
    envs = gymnasium.make_vec(name, 1, vectorization_mode="sync", max_episode_steps=limit)
    agent, over, real = Agent(envs.envs[0], random_steps=1000), False, []
    observation = envs.reset(seed=0)[0]
    with pytest.warns(UserWarning, match="resets itself in the step after"):
        for _ in range(70):
            action = agent.act(observation[0])
            after, reward, terminated, truncated, _ = envs.step(action[None])
            agent.observe(observation[0], action, reward[0], after[0], terminated[0])
            real += [] if over else [after[0]]
            observation, over = after, terminated[0] or truncated[0]
            if over and resets:
                agent.reset()
    np.testing.assert_array_equal(agent.experience.all().next_states, real)


def test_help_names_every_keyword():
    keywords = [*inspect.signature(Agent).parameters, *vars(AgentSettings())]
    assert [key for key in keywords if f" {key}: " not in Agent.__doc__] == []
    assert all(key in Agent.__doc__ for key in ("horizon", "posterior", "updates_per_row"))


def test_a_reward_that_fades_to_zero_is_no_reset(tank):
    agent, levels = Agent(tank(), random_steps=1000), [0, 0.1, 0.2, 0.3, 0.4, 0.5, 1, 3, 9]
    for before, after in itertools.pairwise(levels):
        agent.observe([before], [0], max(0, 0.401 - before), [after])
    assert agent.experience.size == len(levels) - 1

import pytest
import torch

from proxygp import Agent
from proxygp.control.loop.environments import make_env
from proxygp.control.loop.schedule import Schedule
from proxygp.control.loop.trainer import Trainer
from proxygp.model.model import Model


@pytest.fixture
def trained(shipped):
    def build(episodes=2, steps=20, **options):
        env = make_env(task := shipped("cartpole", max_steps=steps))
        options = {"horizon": 5, "width": 8, "max_steps": 20, "device": "cpu"} | options
        trainer = Trainer(Agent(env, task.reward, **options), env, task, Schedule())
        for _ in range(episodes):
            trainer.run_episode()
        return trainer

    return build


def test_priors_share_random_episodes_and_start_states(trained):
    tuned, default, other_seed = (
        trained(random_episodes=1, **options).agent.experience.all()
        for options in ({}, {"prior": "default"}, {"seed": 1})
    )
    assert torch.equal(tuned.states[:21], default.states[:21])
    assert not torch.equal(tuned.states[20], tuned.states[0])
    assert not torch.equal(tuned.actions[:20], other_seed.actions[:20])


def test_the_compiled_path_does_not_depend_on_the_number_of_threads(trained):
    def states(threads):
        torch.set_num_threads(threads)
        return trained(1).agent.experience.all().states

    assert torch.equal(states(2), states(1))


def test_each_transition_is_scored_before_it_is_learned(trained):
    trainer = trained(1, learn_every=None, calibrate_online=False)
    earlier = Model.from_state(trainer.agent.dynamics.model.state(), "cpu")
    record, model = trainer.run_episode(), trainer.agent.dynamics.model
    mean, variance, noise = earlier.moments(model.x[20:])
    errors = (model.y[20:] - mean).abs()
    assert record.model_rmse == pytest.approx(float(errors.square().mean().sqrt()))
    inside = errors <= 1.959964 * (variance + noise).sqrt()
    assert record.model_coverage == pytest.approx(float(inside.double().mean()))
    entropy = torch.distributions.Normal(0, torch.stack([variance + noise, noise]).sqrt()).entropy()
    assert record.information_gain == pytest.approx(float((entropy[0] - entropy[1]).sum()))

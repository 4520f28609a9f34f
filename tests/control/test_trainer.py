import pytest
import torch

from proxygp import Regressor
from proxygp.control.dynamics import LearnedDynamics
from proxygp.control.planners import ICEM, RandomShooting
from proxygp.control.trainer import Trainer


def trainer_for(task, planner, seed=0, **options):
    options = {"calibrate": False, "max_steps": 20, "device": str(task.device)} | options
    model = LearnedDynamics(Regressor(seed=seed, **options), task.settings.angles, True)
    return Trainer(task, planner, model, seed=seed, random_episodes=1, sampled=True)


def test_learns_to_swing_the_pendulum_up(shipped_task, device):
    planner = ICEM(30, 200, 2, 0.5, 20, 2, 0.05, 0.3, 0.1)
    task = shipped_task("pendulum", device)
    trainer = trainer_for(task, planner, max_steps=200, retune=True, tune_rows=200)
    first, _, third = (trainer.run_episode() for _ in range(3))
    assert first.reward < -800 < -400 < third.reward
    assert trainer.episodes[-1].states[-50:, 0].min() > 0.95  # the cosine of the angle


def test_priors_share_random_episodes_and_start_states(shipped_task):
    def play(**options):
        trainer = trainer_for(
            shipped_task("cartpole", max_steps=20), RandomShooting(5, 20), **options
        )
        for _ in range(2):
            trainer.run_episode()
        return trainer.episodes

    tuned, default, other_seed = play(), play(prior="default"), play(seed=1)
    assert torch.equal(tuned[0].states, default[0].states)
    assert torch.equal(tuned[1].states[0], default[1].states[0])
    assert not torch.equal(tuned[1].states[0], tuned[0].states[0])
    assert not torch.equal(tuned[0].actions, other_seed[0].actions)


def test_the_compiled_path_does_not_depend_on_the_number_of_threads(shipped_task):
    def weights(threads):
        torch.set_num_threads(threads)
        trainer = trainer_for(shipped_task("cartpole"), RandomShooting(5, 200))
        for _ in range(2):
            trainer.run_episode()
        return trainer.model.regressor.ensemble_.weights

    assert torch.equal(weights(2), weights(1))


def test_the_model_is_assessed_before_it_trains_on_an_episode(shipped_task):
    trainer = trainer_for(shipped_task("cartpole", max_steps=30), RandomShooting(5, 20))
    trainer.run_episode()
    earlier = LearnedDynamics(Regressor.from_state(trainer.state()["model"], "cpu"), [2], True)
    record = trainer.run_episode()
    expected = earlier.assess(*trainer.episodes[1].transitions())
    assert (record.model_rmse, record.model_coverage) == pytest.approx(expected)

"""`proxygp diagnose`: says whether a run's world or its policy looks at fault."""

from tqdm import trange

from proxygp import checks
from proxygp.cli.commands.evaluate import trained
from proxygp.cli.job import Job
from proxygp.cli.schemas import DiagnoseConfig
from proxygp.control.diagnosis import diagnose
from proxygp.control.loop.recording import decisions_in, play
from proxygp.reporting.world_panels import draw_world, world_metrics
from proxygp.storage import write_json


def run(config: DiagnoseConfig, job: Job) -> None:
    checks.whole_number("episodes", config.episodes)
    checks.whole_number("seed", config.seed, 0, checks.MAX_SEED)
    job.refuse_used_directory()
    with (
        trained(config.run, config.device, job, config.trust) as trainer,
        job.recording(job.describe(config)),
    ):
        agent, env, seed = trainer.agent, trainer.env, config.seed
        numbers = trange(1, config.episodes + 1, unit="episode", disable=not job.runs_alone)
        played = [play(agent.knowledge, env, number, seed) for number in numbers]
        seen, decisions = agent.experience.all(), decisions_in(env, agent.task)
        diagnosis = diagnose(agent.knowledge, seen, played, 1, decisions, seed)
        write_json(job.directory / "metrics.json", world_metrics(diagnosis))
        draw_world(diagnosis, job.directory / "world.png")
    print(diagnosis.verdict()[1])
    print(f"Results are in {job.directory}")

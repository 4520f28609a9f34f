# How every command sets up Hydra. Commands write `.hydra/` themselves, once they have made sure
# that the directory holds no earlier run.
defaults:
  - override hydra/job_logging: none
  - _self_

hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  output_subdir: null
  job:
    name: ${hydra.job.config_name}
    chdir: false
  callbacks:
    sweep:
      _target_: proxygp.cli.launch.sweeps.SweepWatcher
  help:
    template: |
      usage: proxygp ${hydra.job.name} [--multirun] [key=value ...]

      == Config groups ==
      $APP_CONFIG_GROUPS
      == Settings ==
      $CONFIG
      docs/configuration.md explains each setting. --hydra-help lists Hydra's own flags.

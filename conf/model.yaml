# The settings of every command that fits a model. Their defaults are in src/proxygp/settings.py.
defaults:
  - kernel: erf
  - prior: tuned
  - bnn: tables
  - _self_
  - preset: null

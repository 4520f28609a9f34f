# The posterior in a short run, and the networks in a long one. Its other keys have their defaults
# in src/proxygp/control/worlds/settings.py.
name: auto

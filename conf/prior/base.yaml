# What the options of this group share: the defaults in src/proxygp/settings.py.
{}

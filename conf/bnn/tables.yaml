# Long, calibrated fits: the defaults in src/proxygp/settings.py.
{}

"""One folder a platform: its facts in `__init__`, its variables in `system.cfg`, its driver behind `session`."""

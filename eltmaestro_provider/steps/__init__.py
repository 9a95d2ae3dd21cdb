"""One module a step: its fields, its checks and what it does. `base/` holds what they share."""

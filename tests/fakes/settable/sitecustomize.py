"""Gives every Python process the stand-ins for a GPU's controls."""

import gpu_controls

gpu_controls.install()

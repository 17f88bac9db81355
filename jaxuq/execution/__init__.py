"""Where and how work runs: devices, checkpoints and progress."""

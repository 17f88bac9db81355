"""The published studies that jaxuq reproduces; installed as `jaxuq_experiments`."""

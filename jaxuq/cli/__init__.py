"""The `jaxuq` command: thin shells over the library."""

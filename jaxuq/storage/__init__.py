"""The model file: the archive, the records in it, and the upgrade from version 1."""

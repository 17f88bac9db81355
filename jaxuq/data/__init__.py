"""From what a user passes to numbers: cells, frames, the schema, features, targets and folds."""

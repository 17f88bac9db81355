"""The front door: `fit` and `Model`, with encoding, scaling, folds and storage."""

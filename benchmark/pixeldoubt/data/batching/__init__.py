"""From a training split to augmented batches."""

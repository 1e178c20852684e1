"""One-dimensional experiments on how a learnt variance collapses."""

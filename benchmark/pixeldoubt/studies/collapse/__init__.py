"""The one-dimensional experiment on how a learnt variance collapses."""

"""A benchmark suite for per-pixel uncertainty in semantic segmentation and monocular depth.

Imports run one way: cli → reporting → collapse → training → evaluation → runs → metrics →
inference → models, likelihoods, data.
"""

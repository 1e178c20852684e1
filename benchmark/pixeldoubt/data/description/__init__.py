"""Describing data sets: their YAML files, their splits, and where to find or fetch them."""

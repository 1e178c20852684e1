"""A change to the code's structure changes no record and no weight."""

import json

import pytest

from pinned import CASES, FILE, Bench, pinned_part, weights_of

STORED = json.loads(FILE.read_text())


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("pinned"))


def flattened(content, path=""):
    """Return nested dicts and lists as one dict, which `pytest.approx` can compare."""
    if not isinstance(content, dict | list):
        return {path: content}
    items = content.items() if isinstance(content, dict) else enumerate(content)
    flat = {}
    for name, value in items:
        flat |= flattened(value, f"{path}/{name}")
    return flat


@pytest.mark.parametrize("name", CASES)
def test_a_record_is_as_it_was(bench, name):
    # Another processor rounds differently, which can swap two pixels in a ranking.
    expected = {
        path: pytest.approx(value, rel=5e-3, abs=3e-3) if isinstance(value, float) else value
        for path, value in flattened(STORED["records"][name]).items()
    }
    assert flattened(pinned_part(CASES[name](bench))) == expected


def test_seeded_weights_are_as_they_were(bench):
    expected = pytest.approx(flattened(STORED["weights"]), rel=1e-4, abs=1e-5)
    assert flattened(weights_of(bench)) == expected

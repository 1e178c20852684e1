"""A report's opening answers agree with its charts."""

import numpy as np
import pytest

import pixeldoubt
from helpers import save
from pixeldoubt.reporting.plots import breakdown_charts
from submissions import SIZE, Small


@pytest.mark.usefixtures("few_scenes")
def test_the_edge_of_the_sky_is_not_called_a_depth(tmp_path):
    frames = pixeldoubt.open_split("scenes-depth", "test").frames
    samples = {frame.id: frame.read() for frame in frames}
    for key, sample in samples.items():
        depth = sample.true_depth
        assert depth[np.isfinite(depth)].max() < 64
        error = np.select([np.isinf(depth), depth >= 32], [0.4, 0.2], 0.1)
        mean = np.maximum(sample.target, 1e-3) * (1 + error)
        path = tmp_path / f"maps/{key}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, mean=mean, variance=np.ones_like(mean))

    record = pixeldoubt.evaluate(
        tmp_path / "maps", "scenes-depth", out=tmp_path / "out", examples=0
    )
    chart = breakdown_charts(record.metrics, "depth", "depth")[0]
    assert chart.names[-2:] == ["32-64 m", "sky"]
    page = (tmp_path / "out/report.html").read_text()
    assert "greatest at the edge of the sky: 40.0%" in page
    assert "Elsewhere it is greatest at depths of 32-64 m: 20.0%" in page
    assert "from 64 m" not in page.partition('id="where"')[2]


def test_the_greatest_error_is_named_however_few_pixels_have_it(tmp_path):
    data = Small(tmp_path, "depth")
    data.file.write_text(data.file.read_text().replace("1000", "100"))
    depth = np.full_like(data.targets, 3)
    depth[0, 0, 0] = 70
    for key, target in zip(data.ids, depth, strict=True):
        save(tmp_path / f"targets/{key}.png", (100 * target).astype(np.uint16))
    mean = depth * np.where(depth > 64, 1.5, 1.1)
    data.score(tmp_path / "out", {"mean": mean}, variance=np.ones(SIZE))

    page = (tmp_path / "out/report.html").read_text()
    assert "greatest at depths from 64 m: 50.0%, on 0.35% of the pixels" in page  # 1 of 288

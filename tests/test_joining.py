"""What a rank leaves in torchrun's store, and tells NCCL. The test stands in for torchrun."""

from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

from pixeldoubt.distributed import joined, joining


@pytest.fixture
def agents_store(monkeypatch):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port, "RANK": 0, "WORLD_SIZE": 1}
    variables |= {"TORCHELASTIC_RUN_ID": "job", "TORCHELASTIC_USE_AGENT_STORE": True}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(dist, "init_process_group", Mock())
    monkeypatch.setattr(dist, "destroy_process_group", Mock())
    return store


def test_a_restarted_rank_does_not_hear_the_nccl_timeout_of_the_last_start(agents_store):
    agents_store.set("exception_dump", "0")
    heard = []
    dist.init_process_group.side_effect = lambda *_, **__: heard.append(
        agents_store.check(["exception_dump"])
    )
    with joined("cpu"):
        pass
    assert heard == [False]


def test_nccl_is_told_which_gpu_is_this_ranks(agents_store, monkeypatch):
    monkeypatch.setattr(joining, "choose_device", lambda _: torch.device("cuda", 3))
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    with joined("cuda"):
        pass
    (backend,), keywords = dist.init_process_group.call_args
    assert (backend, keywords.get("device_id")) == ("nccl", torch.device("cuda", 3))

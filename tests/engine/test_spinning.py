import itertools
import sys
from functools import partial

import psutil
import pytest
import torch

import hybridqnn as hq
from hybridqnn.engine.cpu import backend, spinning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP only there")


@pytest.mark.parametrize(
    ("spare", "policy", "held"), [(0, None, True), (10**6, None, False), (0, "active", False)]
)
def test_an_idle_team_stands_by_only_while_cores_are_scarce(spare, policy, held, monkeypatch, request):
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(2, 1))
    layer()
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_WAIT_POLICY", policy or "")
    if policy is None:
        monkeypatch.delenv("OMP_WAIT_POLICY")
    monkeypatch.setattr(backend, "watch", watch := spinning._Watch())
    monkeypatch.setattr(spinning, "_spare_seconds", itertools.count(0, spare).__next__)
    monkeypatch.setattr(spinning, "LOOK_SECONDS", 0)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(4))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    before = {thread.id for thread in psutil.Process().threads()}
    layer(), layer()
    new = {thread.id for thread in psutil.Process().threads()} - before
    assert watch.holder.is_alive() == held and (len(new) >= 3) == held
    if held:
        watch.holder.join(60)
        assert not watch.holder.is_alive()

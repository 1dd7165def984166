import jax

from benchmarks import gpu
from jaxreg.data import placement


def test_the_gpu_benchmark_runs_and_agrees_with_its_plain_programs(monkeypatch, capsys):
    monkeypatch.setattr(placement, "HOST_PLATFORMS", ())
    with jax.enable_x64(True):
        gpu.race(640, 3, has_card=jax.default_backend() != "cpu")
    assert sum(line.startswith("| ") for line in capsys.readouterr().out.splitlines()) == 4

import json
import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def bench(monkeypatch, capsys, tmp_path):
    """Calls the command in this process, with a made-up ceiling that takes no time to measure."""
    from trtmc_bench import main, run
    from trtmc_bench.ceiling import Ceiling

    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", "1")
    monkeypatch.setattr(main, "quiet_libraries", lambda: None)
    monkeypatch.setattr(run, "measure_ceiling", lambda *_: Ceiling("abacus", 1e9, 1e10))

    def call(command, *words, code=0):
        few = ["--repeats=2", "--warm-ups=1"] if command == "run" else []
        monkeypatch.setattr(sys, "argv", ["trtmc-bench", command, *few, *map(str, words)])
        capsys.readouterr()
        found, (out, err) = main.main(), capsys.readouterr()
        assert found == code, out + err
        objects = [*map(json.loads, out.splitlines())] if "--json" in words else []
        return SimpleNamespace(out=out, err=err, all=objects, json=objects and objects[0])

    return call

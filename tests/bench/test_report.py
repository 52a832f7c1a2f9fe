import json
import re
from xml.etree import ElementTree

import pytest


def timing(ours, theirs, passed=True, **extra):
    """Without `extra`, it has only the keys that every saved result has."""
    rows = [
        {"engine": engine, "median_ms": ms, "min_ms": ms - 1, "max_ms": ms + 1}
        | {"share_of_ceiling": 1 / ms, "trtmc_speedup": ms / ours}
        | ({"per_second": 1e3 / ms} if extra else {})
        for engine, ms in (("trtmc", ours), ("peer", theirs))
    ]
    return extra | {
        "model": "<b>model</b>",
        "backend": "cpu",
        "precision": "fp32",
        "work": "ms per step",
        "ceiling": {"device": "abacus", "bytes_per_second": 1e9, "flops": 1e12, "floor_ms": 1},
        "results": rows,
        "check": {"passed": passed, "detail": "compared"},
    }


SWEEP = [timing(2 * n, 6 * n, name="s", unit="steps", sweep={"batch": n}) for n in (1, 2)]
SCORE = {"model": "m", "backend": "cpu", "precision": "fp32", "data": "d", "records": 2}
SCORE |= {"metric": "perplexity", "value": 12.5, "tokens": 9}


@pytest.fixture
def saved(tmp_path):
    results = [*SWEEP, SCORE, timing(4, 8, passed=False)]
    (tmp_path / "saved").write_text("\n".join(map(json.dumps, results)))
    return tmp_path / "saved"


def test_the_json_report_holds_every_result_and_reads_back(bench, saved, tmp_path):
    done = bench("report", saved, "--json")
    timings = [*SWEEP, timing(4, 8, passed=False)]
    assert done.json == {"passed": False, "timings": timings, "accuracy": [SCORE]}
    (tmp_path / "report.json").write_text(done.out)
    assert bench("report", tmp_path / "report.json", "--json").json == done.json
    assert "perplexity 12.5000 over 9 tokens" in bench("report", saved).out


def test_the_page_stands_alone_and_draws_to_scale(bench, saved, tmp_path):
    bench("report", saved, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"<b>|<script|src=|href=|url\(", page)
    assert page.index("differs from the reference") < page.index("<svg")
    overview, sweep, *runs = map(ElementTree.fromstring, re.findall("<svg.*?</svg>", page))
    assert [it.text for it in overview.iter("text")].count("3.00x") == 2
    assert len(overview.findall("rect")) == 2, "a wrong answer is no speed-up"
    widths = [[float(bar.get("width")) for bar in run.iter("rect")] for run in runs]
    assert [theirs / ours for ours, theirs in widths] == pytest.approx([3, 3, 2], rel=0.01)
    levels = {it.text: float(it.get("y")) - 4 for it in sweep.iter("text")}
    first, second, *_ = (float(dot.get("cy")) for dot in sweep.iter("circle"))
    assert (first, second) == (levels["500"], (levels["500"] + levels["0"]) / 2)


def test_other_files_are_neither_read_nor_overwritten(bench, saved, tmp_path):
    before = saved.read_text()
    assert "ends in .html" in bench("report", saved, "--html", saved, code=2).err
    assert saved.read_text() == before
    (tmp_path / "other").write_text('{"text": "Hi"}')
    assert "line 1 of" in bench("report", tmp_path / "other", code=1).err
    assert "holds no results" in bench("run", "no/model", "-o", tmp_path / "other", code=2).err

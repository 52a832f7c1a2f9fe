"""Results as one HTML page, which loads nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape

from trtmc_bench import plots
from trtmc_bench.results import Result, details, machine, problems, score, share, title

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>trtmc benchmarks</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em }
h3 { margin: 2em 0 0 } p { margin: .3em 0 .8em } svg { display: block; width: 100% }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; border-bottom: 1px solid #8884; text-align: right }
th:first-child, td:first-child { text-align: left }
.note { opacity: .75 } .failed { color: #d33; font-weight: bold }
</style></head><body><h1>trtmc benchmarks</h1>"""


def page(timings: Sequence[Result], accuracy: Sequence[Result]) -> str:
    engines = list(dict.fromkeys(row["engine"] for it in timings for row in it["results"]))
    parts = [_HEAD, *_overview(timings, engines), *_sweeps(timings, engines)]
    if accuracy:
        rows = [
            (title(it), f"{it['backend']}, {it['precision']}", it["data"], score(it))
            for it in accuracy
        ]
        parts += ["<h2>Accuracy</h2>", _table(("Model", "Built for", "Data", "Score"), rows)]
    if timings:
        parts += ["<h2>Runs</h2>", *(part for it in timings for part in _run(it, engines))]
    return "\n".join([*parts, "</body></html>\n"])


def _overview(timings: Sequence[Result], engines: Sequence[str]) -> Iterator[str]:
    for result in timings:
        for problem in problems(result):
            yield f'<p class="failed">{escape(title(result))}: {escape(problem)}</p>'
    rows = []
    for result in timings:
        if result["check"]["passed"] and (peers := result["results"][1:]):
            best = min(peers, key=lambda row: row["median_ms"])
            label, ratio = f"{title(result)} / {best['engine']}", best["trtmc_speedup"]
            rows.append(plots.Bar(label, ratio, f"{ratio:.2f}x", plots.colour("trtmc", engines)))
    if rows:
        yield "<h2>Speed beside the fastest peer</h2>"
        yield plots.bars(rows, 1, "as fast")


def _sweeps(timings: Sequence[Result], engines: Sequence[str]) -> Iterator[str]:
    """A plot over a sweep's first option, for each setting of its others."""
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in timings:
        if result.get("sweep") and result["check"]["passed"]:
            (option, _), *others = result["sweep"].items()
            name = title(result | {"sweep": dict(others)})
            groups[name, option, result["unit"], result["ceiling"]["device"]].append(result)
    if groups:
        yield "<h2>Sweeps</h2>"
    for (name, option, unit, device), results in groups.items():
        series: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for result in results:
            for row in result["results"]:
                series[row["engine"]].append((str(result["sweep"][option]), row["per_second"]))
        yield f'<h3>{escape(name)}</h3><p class="note">{escape(device)}</p>'
        yield plots.lines(series, engines, option, f"{unit} a second")


def _run(result: Result, engines: Sequence[str]) -> Iterator[str]:
    weights = "real" if result.get("random_weights") is None else "random"
    built = f"{result['model']}, {result['backend']}, {result['precision']}, {weights} weights"
    yield f"<h3>{escape(title(result))}</h3>"
    yield f"<p>{escape(built)}: {escape(result['work'])}</p>"
    bars = [
        plots.Bar(
            row["engine"],
            row["median_ms"],
            f"{row['median_ms']:,.3f} ms",
            plots.colour(row["engine"], engines),
            (row["min_ms"], row["max_ms"]),
        )
        for row in result["results"]
    ]
    yield plots.bars(bars, result["ceiling"]["floor_ms"], "ceiling")
    rows = [
        (
            row["engine"],
            *(f"{row[key]:,.3f}" for key in ("median_ms", "min_ms", "max_ms")),
            share(row),
            f"{row['trtmc_speedup']:.2f}x",
        )
        for row in result["results"]
    ]
    yield _table(("Engine", "Median", "Least", "Most", "Of the ceiling", "trtmc is"), rows)
    versions = ", ".join(f"{name} {it}" for name, it in result.get("versions", {}).items())
    notes = [*details(result), machine(result), versions]
    yield f'<p class="note">{"<br>".join(map(escape, notes))}</p>'
    yield from (f'<p class="failed">{escape(problem)}</p>' for problem in problems(result))


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in [("th", heading), *(("td", row) for row in rows)]
    ]
    return f"<table>{''.join(lines)}</table>"

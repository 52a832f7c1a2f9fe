"""`trtmc-bench run`: options in, a table or one JSON object out."""

import argparse
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trtmc
from trtmc.cache import cached_bundle

_PEERS = (
    "transformers-eager",
    "transformers-compiled",
    "transformers-autotuned",
    "sentence-transformers",
)


def main() -> int:
    options = _parser().parse_args()
    try:
        report = _run(options)
    except (trtmc.Error, OSError) as error:
        print(f"trtmc-bench: {error}", file=sys.stderr)
        return 2 if isinstance(error, trtmc.UsageError) else 1
    except KeyboardInterrupt:
        print("trtmc-bench: interrupted", file=sys.stderr)
        return 130
    print(json.dumps(report) if options.json else _table(report))
    if not report["check"]["passed"]:
        print("trtmc-bench: the bundle's output differs from the reference's", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("trtmc-bench", allow_abbrev=False)
    about = "time a model beside its peers and this machine's ceiling, and check its output"
    run = parser.add_subparsers(required=True, dest="command").add_parser(
        "run", help=about, description=about, allow_abbrev=False
    )
    run.add_argument("model", help="a bundle, or a Hub id or folder to build into the cache")
    run.add_argument("--peer", action="append", choices=_PEERS, help="may be repeated")
    run.add_argument(
        "--reference", help="the checkpoint, for a bundle that was built from a folder"
    )
    for name, default in (
        ("batch", 1),
        ("input-tokens", 32),
        ("output-tokens", 128),
        ("repeats", 5),
    ):
        run.add_argument(f"--{name}", type=_positive, default=default, help=f"default: {default}")
    run.add_argument("--threads", type=_positive, default=0, help="for trtmc and its peers alike")
    run.add_argument("--json", action="store_true")
    build = run.add_argument_group("building, as in `trtmc build`")
    build.add_argument("--backend")
    build.add_argument("--precision")
    build.add_argument("--random-weights", type=int, metavar="SEED")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _run(options: argparse.Namespace) -> dict[str, Any]:
    if not (find_spec("torch") and find_spec("sentence_transformers")):
        raise trtmc.Error("the peers need the extra `verify`; run `pip install '.[verify]'`")
    given = {name: getattr(options, name) for name in ("backend", "precision", "random_weights")}
    build = {name: value for name, value in given.items() if value is not None}
    if Path(options.model).is_file():
        if build:
            raise trtmc.UsageError(f"{options.model} is already built; leave out the build options")
        bundle, origin = Path(options.model), trtmc.inspect(options.model)["source"]
        source = options.reference or (origin["revision"] and origin["model"])
        if not source:
            raise trtmc.UsageError(f"{bundle} was built from a folder; name it with --reference")
    else:
        bundle, source = cached_bundle(options.model, **build), options.reference or options.model

    from trtmc_bench.run import run
    from trtmc_bench.workload import Shape

    shape = Shape(options.batch, options.input_tokens, options.output_tokens)
    peers = options.peer or ["transformers-eager"]
    return run(bundle, source, shape, peers, options.repeats, options.threads)


def _table(report: dict[str, Any]) -> str:
    ceiling = report["ceiling"]
    lines = [
        f"{report['model']}, {report['backend']}, {report['precision']}: {report['work']}",
        f"{ceiling['device']}: {ceiling['bytes_per_second'] / 1e9:.0f} GB/s, "
        f"{ceiling['flops'] / 1e12:.2f} TFLOP/s, so at best {ceiling['floor_ms']:.3f} ms",
        f"{'':24}{'median':>9}{'least':>9}{'most':>9}{'of ceiling':>12}{'trtmc is':>10}",
    ]
    lines += [
        f"{r['engine']:24}{r['median_ms']:9.3f}{r['min_ms']:9.3f}{r['max_ms']:9.3f}"
        f"{r['share_of_ceiling']:12.0%}{r['trtmc_speedup']:9.2f}x"
        for r in report["results"]
    ]
    return "\n".join([*lines, f"Output: {report['check']['detail']}"])

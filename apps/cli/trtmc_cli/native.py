"""Hands a command over to the native executable, building its model first if need be."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import trtmc
from trtmc_cli.output import quiet_libraries


def execute(command: str, words: Sequence[str]) -> None:
    executable = trtmc.native_executable()
    if plan := _plan(executable, command, words):
        model, *flags = plan
        bundle = _cached_bundle(command, words[model], [words[index] for index in flags])
        words = [bundle if i == model else word for i, word in enumerate(words) if i not in flags]
    os.execv(executable, [str(executable), command, *words])


def _plan(executable: Path, command: str, words: Sequence[str]) -> list[int]:
    """Has the arguments checked. If a build is needed, gives where its model and flags are."""
    try:
        # It shares standard input and any other open file, such as that of `--messages <(...)`.
        result = subprocess.run(
            [executable, "--plan", command, *words], capture_output=True, close_fds=False
        )
    except OSError as error:
        raise trtmc.Error(
            f"cannot start {executable}: {error.strerror}; install trtmc again"
        ) from error
    if result.returncode != 0:
        message = result.stderr.decode(errors="replace").strip().removeprefix("trtmc: ")
        kind = trtmc.UsageError if result.returncode == 2 else trtmc.Error
        raise kind(message or f"{executable} does not start; install trtmc again")
    return [int(index) for index in result.stdout.split()]


def _cached_bundle(command: str, model: str, flags: Sequence[str]) -> str:
    from trtmc.cache import cached_bundle
    from trtmc_cli.flags import Parser, build_options

    parser = Parser(command, "", "")
    parser.add_build_flags()
    quiet_libraries()
    return str(cached_bundle(model, **build_options(parser.parse(flags))))

"""Runs the `trtmc` command as a user does."""

import json
import signal
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import trtmc

TIMEOUT = 300


def _as_in_a_terminal():
    """A test run in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@dataclass(frozen=True)
class Program:
    start_words: tuple

    def __call__(self, *words, **settings):
        if "input" not in settings:
            settings.setdefault("stdin", subprocess.DEVNULL)
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
        return subprocess.run([*self.start_words, *words], timeout=TIMEOUT, check=False, **settings)

    def start(self, *words, **settings):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings = pipes | {"preexec_fn": _as_in_a_terminal} | settings
        return subprocess.Popen([*self.start_words, *words], **settings)

    def text(self, *words, **settings):
        """The output of a command that succeeds and has nothing else to say."""
        result = self(*words, **settings)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode()

    def json(self, *words, **settings):
        return json.loads(self.text(*words, "--json", **settings))


installed = Program((Path(sysconfig.get_path("scripts"), "trtmc"),))
native = Program(("env", "-i", trtmc.native_executable()))
BOTH = {"installed": installed, "native": native}


def message(result, code=1):
    """The one line of a command that failed."""
    lines = result.stderr.decode().splitlines()
    assert (result.returncode, len(lines)) == (code, 1), lines
    assert lines[0].startswith("trtmc: ")
    assert not result.stdout
    return lines[0].removeprefix("trtmc: ")


def interrupt(process):
    """Presses Ctrl-C, and gives the result. Standard input stays open."""
    process.send_signal(signal.SIGINT)
    process.wait(TIMEOUT)
    output, errors = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]

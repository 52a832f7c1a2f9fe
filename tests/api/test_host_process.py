"""A model inside a program that forks, or that exits while a thread is using it."""

import subprocess
import sys

import pytest

import trtmc
from support import chat_model

LOAD = """
import os, signal, sys, threading, trtmc
signal.alarm(60)
model = trtmc.load(sys.argv[1], threads=2)
def generate(count=8):
    return model.generate([5] * 200, max_new_tokens=count).token_ids
"""
FORK = """
expected = generate()
if os.fork() == 0:
    signal.alarm(30)
    sys.exit({child})
print(os.wait()[1], generate() == expected)
"""
DAEMON = """
started = threading.Event()
def work():
    while True:
        started.set()
        generate({count})
threading.Thread(target=work, daemon=True).start()
started.wait()

class Slow:
    def __del__(self, wait=threading.Event().wait):
        wait(0.3)  # so that the thread asks for the GIL while the interpreter exits
slow = sys.modules["slow"] = Slow()
del slow
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = chat_model.save(tmp_path_factory.mktemp("model"), limit=100_000, eos_token_id=[])
    bundle = trtmc.build(folder, tmp_path_factory.mktemp("bundle") / "model.bundle")

    def run(program):
        command = [sys.executable, "-W", "ignore", "-c", LOAD + program, bundle]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("child", ["0", "generate() != expected"])
def test_a_forked_child_gives_the_same_tokens_and_exits(run, child):
    assert run(FORK.format(child=child)) == "0 True\n"


@pytest.mark.parametrize("count", [1, 90_000])
def test_a_program_exits_cleanly_while_a_daemon_thread_generates(run, count):
    assert run(DAEMON.format(count=count)) == ""

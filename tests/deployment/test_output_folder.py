"""A deployment appears whole or not at all, and never costs the user a file."""

import errno
import os
import resource
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest

import trtmc
from support import cli
from support.cli import installed, message
from support.deployments import deployed, snapshot

# The command, which waits for a line of input when only its README is left to write.
PAUSING = """
import sys
from trtmc_cli.main import main

def pause(event, arguments, done=[]):
    if event == "open" and str(arguments[0]).endswith(".deploying/README.txt") and not done:
        done.append(True)
        print("paused", flush=True)
        sys.stdin.readline()

sys.addaudithook(pause)
sys.exit(main())
"""


def paused(bundle, folder):
    process = cli.Program((sys.executable, "-c", PAUSING)).start("deploy", bundle, "-o", folder)
    assert process.stdout.readline() == b"paused\n"
    return process


@pytest.fixture
def earlier(encoder, tmp_path):
    return trtmc.deploy(encoder[0], tmp_path / "out").folder


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_earlier_deployment_is_replaced_whole(chat, earlier, monkeypatch, can_exchange):
    if not can_exchange:
        refusing = SimpleNamespace(renameat2=lambda *arguments: -1)
        monkeypatch.setattr("ctypes.CDLL", lambda name: refusing)
    (earlier / "README.txt").unlink()
    earlier.chmod(0o700)
    trtmc.deploy(chat.bundle, earlier)
    assert [*earlier.parent.iterdir()] == [earlier]
    assert earlier.stat().st_mode & 0o777 == 0o700
    assert snapshot(earlier) == snapshot(trtmc.deploy(chat.bundle, earlier.parent / "new").folder)


def test_a_bundle_rebuilt_in_place_can_be_deployed_over_its_folder(chat, earlier):
    shutil.copy(chat.bundle, earlier / "model.bundle")
    trtmc.deploy(earlier / "model.bundle", earlier)
    chat.check(deployed(earlier), earlier / "model.bundle")


def test_a_link_to_an_empty_folder_stays_a_link(chat, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    trtmc.deploy(chat.bundle, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real" / "model.bundle").read_bytes() == chat.bundle.read_bytes()


@pytest.mark.parametrize("record", [None, b"", b"[]", b"\xff", b'{"sha256": {}}'])
def test_a_folder_that_is_not_a_deployment_is_left_alone(chat, tmp_path, record):
    (tmp_path / "out").mkdir()
    name = "model.bundle" if record is None else "deployment.json"
    (tmp_path / "out" / name).write_bytes(record or b"")
    before = snapshot(tmp_path)
    with pytest.raises(trtmc.Error, match="exists and is not a deployment; name a new folder"):
        trtmc.deploy(chat.bundle, tmp_path / "out")
    assert snapshot(tmp_path) == before


def test_whatever_the_user_added_or_changed_is_kept(chat, earlier):
    def refused(name, reason):
        before = snapshot(earlier.parent)
        with pytest.raises(trtmc.Error, match=f"out/{name} {reason} the earlier deployment"):
            trtmc.deploy(chat.bundle, earlier)
        assert snapshot(earlier.parent) == before
        (earlier / name).rename(earlier.parent / name.replace("/", "-"))

    for name in ("notes.txt", ".env", "bin/app"):
        (earlier / name).write_text("mine")
        refused(name, "is not part of")
    (earlier / "logs").mkdir()
    refused("logs", "is not part of")
    (earlier / "README.txt").write_text((earlier / "README.txt").read_text().upper())
    refused("README.txt", "has changed since")
    (earlier / "README.txt").symlink_to("nowhere")
    refused("README.txt", "has changed since")
    shutil.copy(chat.bundle, earlier / "model.bundle")
    refused("model.bundle", "has changed since")


def test_a_file_added_during_a_deployment_is_kept(chat, earlier):
    process = paused(chat.bundle, earlier)
    (earlier / "lib" / "mine.so").write_text("mine")
    before = snapshot(earlier)
    assert b"changed during the deployment" in process.communicate(b"\n", cli.TIMEOUT)[1]
    assert (process.returncode, [*earlier.parent.iterdir()]) == (1, [earlier])
    assert snapshot(earlier) == before


def test_the_working_folder_is_not_replaced_under_the_shell(chat, tmp_path):
    result = installed("deploy", chat.bundle, "-o", ".", cwd=tmp_path)
    assert "holds the working folder" in message(result)


@pytest.mark.parametrize(
    ("number", "code"),
    [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)],
    ids=["SIGINT", "SIGTERM"],
)
def test_a_signal_leaves_only_the_earlier_deployment(chat, earlier, number, code):
    before = snapshot(earlier.parent)
    with paused(chat.bundle, earlier) as process:
        assert list(earlier.parent.glob(".*/model.bundle"))
        process.send_signal(number)
        assert process.wait(cli.TIMEOUT) == code
    assert snapshot(earlier.parent) == before


def test_what_a_killed_run_left_is_removed_and_a_live_run_is_not(chat, tmp_path):
    live = paused(chat.bundle, tmp_path / "live")
    with paused(chat.bundle, tmp_path / "killed") as killed:
        killed.kill()
    assert [path.name[0] for path in tmp_path.iterdir()] == [".", "."]
    trtmc.deploy(chat.bundle, tmp_path / "next")
    live.communicate(b"\n", cli.TIMEOUT)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "next"]
    assert snapshot(tmp_path / "live") == snapshot(tmp_path / "next")


def test_a_failed_write_leaves_only_the_earlier_deployment(chat, earlier, monkeypatch):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, 1 << 22))

    before = snapshot(earlier.parent)
    result = installed("deploy", chat.bundle, "-o", earlier, preexec_fn=limit)
    assert "File too large; raise the limit" in message(result)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(trtmc.Error, match="No space left on device; free some space"):
        trtmc.deploy(chat.bundle, earlier)
    assert snapshot(earlier.parent) == before

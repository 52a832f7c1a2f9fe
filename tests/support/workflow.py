"""Runs tools/model_ci.py and the programs around it, as a contributor does."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
MODEL_CI = (sys.executable, ROOT / "tools" / "model_ci.py")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def run(*words, cwd=ROOT, status=0, **variables):
    """With this environment's programs on the PATH, and no family from outside."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "TRTMC_FAMILY_PATH": "", "HF_HUB_OFFLINE": "1"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def git(repository, *words):
    """Without the user's settings, such as signing and hooks."""
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
    return run("git", *identity, *words, cwd=repository, **isolated).stdout.strip()


def commit(repository):
    git(repository, "add", "--all")
    git(repository, "commit", "--message", "Change")
    return git(repository, "rev-parse", "HEAD")


def start_repository(folder):
    """Commits what is in the folder as the branch `main`, and moves to another branch."""
    git(folder, "init", "--initial-branch", "main")
    commit(folder)
    git(folder, "switch", "--create", "work")


def outcomes(report):
    """From pytest's --junitxml: each test's name, and `passed` or `<outcome>: <why>`."""
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        problems = (f"{child.tag}: {child.get('message')}" for child in case)
        found[case.get("name")] = next(problems, "passed")
    return found

import json
import os
import shutil

import pytest

from model_ci import main
from support.workflow import commit, git, start_repository, write

EVERYONE = ["ant", "ant_2", "bee"]


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    for name in EVERYONE:
        write(folder / "families" / name / "support.py", f"# {name} support\n")
        write(folder / "families" / name / "model.py", f"# {name} model\n")
    write(folder / "core/graph.py", "# graph\n")
    write(folder / ".gitignore", "__pycache__/\n")
    start_repository(folder)
    return folder


@pytest.fixture
def impact(repository, capsys):
    def impact(*options, base="main", status=0, folder=repository):
        words = ["impact", f"--families={folder}/families", f"--base={base}", *options]
        assert main(words) == status
        printed = capsys.readouterr()
        assert not (printed.out if status else printed.err)
        return json.loads(printed.out) if options else printed.out + printed.err

    return impact


def test_no_change_selects_nobody_and_ignored_files_are_no_change(repository, impact):
    write(repository / "families/ant/__pycache__/model.pyc", "")
    base = git(repository, "rev-parse", "main")
    empty = {"families": [], "deleted": [], "owned": {}, "shared": []}
    assert impact("--json") == {"base": base} | empty
    assert impact() == f"Nothing changed since {base[:12]}, so no family is selected.\n"


@pytest.mark.parametrize("state", ["untracked", "edited", "staged", "only-staged", "committed"])
@pytest.mark.parametrize(
    ("name", "selected"), [("families/ant/model.py", ["ant"]), ("core/graph.py", EVERYONE)]
)
def test_a_change_selects_its_owner_or_everyone(repository, impact, state, name, selected):
    before = (repository / name).read_text()
    name += ".new" if state == "untracked" else ""
    write(repository / name, "# changed\n")
    if "staged" in state:
        git(repository, "add", name)
    if state == "only-staged":
        write(repository / name, before)
    if state == "committed":
        commit(repository)
    found = impact("--json")
    assert found["families"] == selected
    assert (found["shared"] or found["owned"]["ant"]) == [name]


@pytest.mark.parametrize(
    "name", ["families/README.md", "families/.cache/x", "families.md", "docs/families/ant/x.md"]
)
def test_a_path_that_only_looks_like_a_familys_is_shared(repository, impact, name):
    write(repository / name, "")
    found = impact("--json")
    assert (found["families"], found["shared"], found["deleted"]) == (EVERYONE, [name], [])


@pytest.mark.parametrize("name", ["é ü.json", 'a"\n.json', os.fsdecode(b"\xff.json")], ids=ascii)
def test_a_name_that_git_would_quote_selects_its_owner(repository, impact, name):
    write(repository / "families/bee" / name, "")
    commit(repository)
    assert impact().endswith("Selected: bee\n")


@pytest.mark.parametrize(
    ("old", "new", "selected", "deleted"),
    [
        ("families/ant/model.py", "families/bee/layers.py", ["ant", "bee"], []),
        ("core/graph.py", "families/bee/graph.py", EVERYONE, []),
        ("families/ant", "families/cat", ["cat"], ["ant"]),
    ],
)
def test_a_rename_counts_on_both_sides(repository, impact, old, new, selected, deleted):
    git(repository, "mv", old, new)
    commit(repository)
    found = impact("--json")
    assert (found["families"], found["deleted"]) == (selected, deleted)


def test_a_deleted_family_is_reported_and_not_run(repository, impact, capsys):
    shutil.rmtree(repository / "families/ant")
    write(repository / "families/ant/__pycache__/model.pyc", "")
    assert impact().splitlines()[1:] == [
        "  ant, deleted and so not run:",
        "    families/ant/model.py",
        "    families/ant/support.py",
        "Selected: no family",
    ]
    assert main(["run", "--lane=premerge", "--base=main", f"--families={repository}/families"]) == 0
    assert capsys.readouterr().out == impact()

    write(repository / "core/graph.py", "# changed\n")
    assert impact("--json")["families"] == ["ant_2", "bee"]


def test_a_family_that_lost_only_its_support_file_is_selected(repository, impact):
    (repository / "families/ant/support.py").unlink()
    assert impact("--json")["families"] == ["ant"]


def test_what_landed_on_the_base_later_does_not_count(repository, impact):
    git(repository, "switch", "main")
    write(repository / "core/graph.py", "# changed\n")
    commit(repository)
    git(repository, "switch", "work")
    write(repository / "families/bee/model.py", "# changed\n")
    commit(repository)
    assert impact("--json")["families"] == ["bee"]


@pytest.mark.parametrize(
    "base", ["mian", "", "HEAD~9", "HEAD^{tree}", "main..work", "--all", "^main"]
)
def test_a_bad_ref_is_one_clear_error(impact, base):
    (line,) = impact(base=base, status=2).splitlines()
    assert line.startswith(f"model_ci: --base is {base!r}, which is not a commit")


def test_a_shallow_clone_is_told_to_fetch_more(repository, impact, tmp_path):
    write(repository / "core/graph.py", "# changed\n")
    commit(repository)
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", repository.as_uri(), "clone")
    assert "git fetch --unshallow" in impact(
        base="origin/main", folder=tmp_path / "clone", status=1
    )


def test_a_folder_outside_git_is_one_clear_error(repository, impact, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(repository.parent))
    shutil.rmtree(repository / ".git")
    assert "git cannot read a repository at" in impact(status=1)
    monkeypatch.setenv("PATH", "")
    assert "install git" in impact(status=1)

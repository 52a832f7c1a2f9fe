"""The headers and the CMake package, as an application and an out-of-tree family use them."""

import shutil

import pytest

import trtmc
from support import toy
from support.cli import Program, installed
from support.deployments import deployed, foreign, opened_paths

LIBRARIES_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)
find_package(trtmc {version} CONFIG REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE trtmc::generation trtmc::text)
"""

LIBRARIES_MAIN = """
#include <iostream>
int main(int, char** words) {
  const trtmc::Bundle bundle(words[1]);
  const auto model = trtmc::as_task<trtmc::TextGeneration>(
      bundle, trtmc::make_text_generator(bundle, {}));
  std::cout << trtmc::library_folder().string() << '\\n'
            << model->generate(std::string(words[2]), {.max_new_tokens = 64}).text;
}
"""


def test_the_example_answers_as_transformers_does_also_when_deployed(
    chat, build_example, cmake, tmp_path
):
    app = Program((build_example(installed, tmp_path / "build"),))
    assert app.text(chat.bundle, chat.prompt) == f"{chat.text}\n"
    failed = app(tmp_path / "absent.bundle", "Hi")
    assert (failed.returncode, b"absent.bundle" in failed.stderr) == (1, True)

    first = trtmc.deploy(chat.bundle, tmp_path / "first").folder
    cmake("--install", tmp_path / "build", "--prefix", first)
    folder = first.rename(tmp_path / "second")
    words = (folder / "bin" / "cpp_app", folder / "model.bundle", chat.prompt)
    assert Program(("env", "-i")).text(*words) == f"{chat.text}\n"
    assert foreign(opened_paths(*words, scratch=tmp_path), folder) == set()


def test_a_moved_package_gives_every_header_and_library(chat, cmake, tmp_path, pytestconfig):
    assert installed.json("doctor", "--cmake-dir") == {"cmake_dir": str(trtmc.cmake_folder())}
    prefix = shutil.copytree(trtmc.cmake_folder().parents[2], tmp_path / "moved sdk")
    include = pytestconfig.rootpath / "core" / "runtime" / "include"
    lines = [f"#include <{path.relative_to(include)}>\n" for path in include.rglob("*.h")]
    (tmp_path / "main.cpp").write_text("".join(lines) + LIBRARIES_MAIN)
    (tmp_path / "CMakeLists.txt").write_text(LIBRARIES_PROJECT.format(version=trtmc.__version__))
    cmake("-S", tmp_path, "-B", tmp_path / "build", f"-Dtrtmc_DIR={prefix}/lib/cmake/trtmc")
    cmake("--build", tmp_path / "build")
    output = Program((tmp_path / "build" / "consumer",)).text(chat.bundle, chat.prompt)
    assert output == f"{prefix / 'lib'}\n{chat.text}"


def test_an_out_of_tree_family_compiles_unchanged_and_is_deployed(
    chat, cmake, tmp_path, monkeypatch, pytestconfig
):
    original = pytestconfig.rootpath / "families" / trtmc.inspect(chat.bundle)["family"]
    family = shutil.copytree(original, tmp_path / "my families" / "mine")
    (family / "support.py").write_text(
        toy.SUPPORT.format(model_type="mine").replace(
            '"embedding", "encoding"', '"text-generation",'
        )
    )
    (family / "LICENSE").write_text("Mine.")
    package = trtmc.cmake_folder()
    cmake("-S", package / "family", "-B", tmp_path / "build", f"-DFAMILY={family}/")
    cmake("--build", tmp_path / "build")

    from support.checkpoints import edit_json

    checkpoint = shutil.copytree(chat.folder, tmp_path / "model")
    edit_json(checkpoint / "config.json", "architectures", model_type="mine")
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(family.parent))
    bundle = trtmc.build(checkpoint, tmp_path / "mine.bundle")
    assert trtmc.inspect(bundle)["family"] == "mine"
    chat.check(installed, bundle)

    folder = trtmc.deploy(bundle, tmp_path / "out").folder
    shutil.rmtree(family)
    assert (folder / "licenses" / "mine-LICENSE").read_text() == "Mine."
    chat.check(deployed(folder), folder / "model.bundle")
    words = ("run", folder / "model.bundle", "--prompt", "Hi", "--max-new-tokens", "1")
    assert foreign(opened_paths(folder / "bin/trtmc", *words, scratch=tmp_path), folder) == set()


@pytest.mark.parametrize("flags", [[], ["-DFAMILY=absent"]])
def test_a_folder_that_is_no_family_is_explained(cmake, tmp_path, flags):
    result = cmake("-S", trtmc.cmake_folder() / "family", "-B", tmp_path, *flags, check=False)
    assert result.returncode == 1
    assert "pass -DFAMILY=<the family's folder>" in " ".join(result.stderr.split())

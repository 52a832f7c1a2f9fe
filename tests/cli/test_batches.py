"""Many inputs at once: where they come from, where results go, and what a failure leaves."""

import json
import os
import resource
import time

import numpy as np
import pytest

import trtmc
from support.cli import TIMEOUT, installed, interrupt, json_lines, message, native
from support.images import picture

TEXTS = ["A cat.", 'Žižkov, "crème"; 🙂', "東京"]
OBJECTS = [{"id": index, "text": text, "label": [1]} for index, text in enumerate(TEXTS)]
LINES = "\n".join(TEXTS)
FILES = {
    "plain.txt": LINES.encode(),
    "windows.txt": f"{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.txt": LINES.replace("\n", "\r").encode(),
    "utf-16.txt": f"{LINES}\n".replace("\n", "\r\n").encode("utf-16"),
    "lines.jsonl": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "no-suffix": "\n".join(map(json.dumps, OBJECTS)).encode("utf-16-be"),
    "array.json": json.dumps([TEXTS[0], *OBJECTS[1:]], indent=1).encode(),
    "table.csv": 'Reviews\nid,Text\n1,A cat.\n2,"Žižkov, ""crème""; 🙂"\n3,東京\n,\n'.encode(),
}


@pytest.fixture(scope="module")
def embed(encoder):
    return trtmc.load(encoder.bundle).embed


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_the_same_vectors(encoder, embed, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    words = ("embed", encoder.bundle, "--input", name, "-o", "out.npy")
    assert native.text(*words, cwd=tmp_path) == "Wrote 3 results to out.npy\n"
    assert_close(np.load(tmp_path / "out.npy"), embed(TEXTS))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "out.npy"])


def test_lines_keep_their_order_across_groups_and_blocks(program, encoder, embed):
    texts = [f"{index} {'é' * (index % 25)}" for index in range(2500)]
    data = "\r\n".join(texts).encode()
    assert len(data) > 2**16
    lines = json_lines(program.text("embed", encoder.bundle, "--json", input=data))
    assert [(line["index"], line["line"]) for line in lines] == [(i, i + 1) for i in range(2500)]
    assert_close([line["embedding"] for line in lines], embed(texts))


def test_a_bad_line_is_named_and_the_others_are_kept(encoder, tmp_path):
    lines = [
        (b'{"id": "a", "text": 1}', "is a JSON number"),
        (b'{"id": {"n": [1]}, "text": "one"}', None),
        (b'{"text": "broken', "not valid JSON"),
        (b'{"txet": "a"}', 'has no "text"'),
        (b'{"text": "cr\xe8me"}', "not UTF-8"),
        (b'{"text": "%s"}' % (b"long " * 40), "at most 64 tokens"),
        (b"[" * 100_000, "nested"),
        (b'{"text": "one", "text_pair": "two"}', None),
    ]
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(line for line, _ in lines))
    result = native("encode", encoder.bundle, "--input=in.jsonl", "--json", cwd=tmp_path)
    *notes, last = result.stderr.decode().splitlines()
    assert (result.returncode, last) == (1, "trtmc: 6 of 8 inputs failed")
    output = json_lines(result.stdout)
    for number, (line, (_, cause)) in enumerate(zip(output, lines, strict=True), 1):
        assert line["line"] == number
        if cause:
            assert cause in line["error"]
            assert f"trtmc: in.jsonl, line {number}: {line['error']}" in notes
    assert (output[0]["id"], output[1]["id"]) == ("a", {"n": [1]})
    assert output[1]["token_ids"] == encoder.tokenizer.encode("one")
    assert output[7]["token_ids"] == encoder.tokenizer.encode("one", "two")


def test_an_array_keeps_a_row_for_each_input_and_says_what_it_cut_or_left_out(
    encoder, embed, tmp_path
):
    data = b"\xe8\n" * 300 + b"one\n\n\xe8\n" + b"long " * 40
    result = native("embed", encoder.bundle, "-o", tmp_path / "out.npy", input=data)
    rows = np.load(tmp_path / "out.npy")
    assert (result.returncode, rows.shape) == (1, (303, 32))
    assert np.flatnonzero(~np.isnan(rows).all(axis=1)).tolist() == [300, 302]
    assert_close(rows[300], embed("one"))
    assert b"line 304 was cut" in result.stderr
    assert b"no row for 1 blank line" in result.stderr


def test_a_folder_of_images_is_sorted_and_a_damaged_one_is_named(task, tmp_path):
    bundle, model = task("image-classification")
    names = ["a/z.png", "b.PNG", "c.jpg", "d.png"]
    for seed, name in enumerate([*names, ".hidden.png", ".cache/e.png"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        picture(20, 20, seed).save(tmp_path / "in" / name)
    (tmp_path / "in" / "c.jpg").write_bytes(b"damaged")
    (tmp_path / "in" / "list.txt").write_text("\n".join(names))
    for source in ("in", "in/list.txt"):
        result = native("classify", bundle, "--input", source, "-o", "out.jsonl", cwd=tmp_path)
        assert result.returncode == 1
        assert b"in/c.jpg" in result.stderr
        assert (b"passing over 1 other file" in result.stderr) == (source == "in")
        lines = json_lines((tmp_path / "out.jsonl").read_text())
        assert [line["path"] for line in lines] == [f"in/{name}" for name in names]
        assert "c.jpg" in lines.pop(2)["error"]
        expected = model.classify([tmp_path / line["path"] for line in lines])
        assert_close(
            [line["predictions"][0]["score"] for line in lines], [p[0].score for p in expected]
        )

    native("classify", bundle, "--input=in", "-o", "out.npy", cwd=tmp_path)
    scores = {p.index: p.score for p in model.classify(tmp_path / "in" / "d.png", top_k=0)}
    assert_close(np.load(tmp_path / "out.npy")[2:], [[np.nan] * 6, [scores[i] for i in range(6)]])


def test_each_text_file_of_a_folder_is_one_input(encoder, embed, tmp_path):
    (tmp_path / "b.md").write_text("One.\r\nTwo.\r\n", "utf-16")
    (tmp_path / "a.txt").write_text("A cat.")
    lines = json_lines(native.text("embed", encoder.bundle, "--input", tmp_path, "--json"))
    assert_close([line["embedding"] for line in lines], embed(["A cat.", "One.\nTwo."]))


def test_run_answers_each_line_as_transformers_does(chat):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    asked = [{"prompt": "Hi"}, {"prompt": "a" * 200}, {"messages": turns}]
    asked += [{"prompt": "Why?", "system": "Be brief."}, {"messages": turns, "system": "Twice."}]
    data = "\n".join(map(json.dumps, asked)).encode()
    result = native("run", chat.bundle, "--input=-", "--json", "--max-new-tokens=5", input=data)
    lines = json_lines(result.stdout)
    first, second = (
        chat.answer(chat.chat_ids(one), 5)[0]
        for one in ([{"role": "user", "content": "Hi"}], turns)
    )
    assert [line.get("token_ids") for line in lines] == [first, None, second, second, None]
    assert "at most 128 tokens" in lines[1]["error"]
    assert result.returncode == 1


def test_a_line_on_a_pipe_is_answered_before_the_next_arrives(encoder, embed):
    with native.start("embed", encoder.bundle, "--json", bufsize=0) as process:
        for text in TEXTS:
            process.stdin.write(f"{text}\r\n".encode())
            assert_close(json.loads(process.stdout.readline())["embedding"], embed(text))
        assert process.communicate(timeout=TIMEOUT) == (b"", b"")


@pytest.fixture
def earlier(tmp_path):
    """An output, and the partial file of a run before, which must both stay as they are."""
    paths = [tmp_path / "out.npy", tmp_path / "out.partial.npy"]
    for path in paths:
        path.write_text("earlier")
    yield paths[0]
    assert [path.read_text() for path in paths] == ["earlier"] * 2


def test_ctrl_c_keeps_the_finished_results(encoder, embed, earlier):
    partial = earlier.with_name("out.partial2.npy")
    with native.start("embed", encoder.bundle, "-o", earlier, bufsize=0) as process:
        process.stdin.write(f"{LINES}\n".encode())
        while process.poll() is None and not (partial.exists() and partial.stat().st_size):
            time.sleep(0.01)
        text = message(interrupt(process), 130)
    assert text == f"interrupted; the results so far are in {partial}"
    assert_close(np.load(partial), embed(TEXTS))


def test_a_full_disk_keeps_the_finished_results(encoder, embed, earlier, tmp_path):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    texts = [str(index) for index in range(600)]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    words = ("embed", encoder.bundle, "--input", tmp_path / "in.txt", "-o", earlier)
    result = native(*words, preexec_fn=fill_up)
    assert result.returncode == 1
    assert f"cannot write {earlier}".encode() in result.stderr
    assert b"out.partial2.npy" in result.stderr
    assert_close(np.load(tmp_path / "out.partial2.npy"), embed(texts[:256]))


def test_an_earlier_output_stays_if_no_input_can_be_used(encoder, earlier):
    for data, cause in [
        (b"\xe8", b"was not written"),
        (b"\n", b"no input"),
        (bytes(99), b"not a text"),
    ]:
        result = native("embed", encoder.bundle, "-o", earlier, input=data)
        assert result.returncode == 1
        assert cause in result.stderr
    assert len(list(earlier.parent.iterdir())) == 2


def test_an_input_is_never_the_output(encoder, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_bytes(FILES["lines.jsonl"])
    (tmp_path / "link.jsonl").symlink_to(path)
    words = ("embed", encoder.bundle, "-o", tmp_path / "link.jsonl")
    assert "is an input too" in message(installed(*words, "--input", path), 2)
    with path.open() as file:
        assert "is an input too" in message(native(*words, stdin=file), 2)
    assert path.read_bytes() == FILES["lines.jsonl"]


def test_a_terminal_gets_a_progress_bar_that_is_erased(encoder, tmp_path):
    (tmp_path / "in.txt").write_text("a cat\n" * 512)
    screen, terminal = os.openpty()
    words = ("embed", encoder.bundle, "--input=in.txt", "-o", "out.npy")
    assert native(*words, cwd=tmp_path, stderr=terminal).returncode == 0
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert b"[############------------] 50%  256 inputs" in shown
    assert shown.endswith(b"\r\x1b[Kend")

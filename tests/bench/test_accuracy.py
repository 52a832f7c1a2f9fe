import json
import math

import pytest
import torch
from transformers import pipeline

from support import chat_model, task_models
from support.checkpoints import byte_tokenizer
from trtmc_bench.accuracy import normalised
from trtmc_cli.verify.files import read_records

RECORDS = [{"text": "Crème brûlée\u2028for two."}, {"text": "x"}, {"text": "The tide is out."}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


def saved(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.mark.parametrize("window", [4, 100])
def test_perplexity_is_that_of_transformers(bench, tmp_path, window):
    folder = chat_model.save(tmp_path / "model")
    network, total, count = chat_model.reference(folder), 0, 0
    for record in RECORDS:
        ids = torch.tensor([byte_tokenizer()(record["text"])["input_ids"]])
        for start in range(0, ids.shape[1] - 1, window):
            piece = ids[:, start : start + window + 1]
            total += network(piece, labels=piece).loss.item() * (piece.shape[1] - 1)
        count += ids.shape[1] - 1
    data = saved(tmp_path / "data.jsonl", RECORDS)
    result = bench("accuracy", folder, "--data", data, f"--window={window}", "--json").json
    assert (result["metric"], result["tokens"], result["records"]) == ("perplexity", count, 3)
    assert result["value"] == pytest.approx(math.exp(total / count), rel=1e-4)


def test_exact_match_counts_the_answers_that_transformers_gives(bench, tmp_path):
    tokenizer = byte_tokenizer()
    others = [index for index in range(len(tokenizer)) if not tokenizer.decode(index).isalpha()]
    folder = chat_model.save(tmp_path / "model", suppress_tokens=others)
    network = chat_model.reference(folder)
    said = {
        prompt: tokenizer.decode(chat_model.greedy(network, tokenizer(prompt)["input_ids"], 4))
        for prompt in ("one", "two", "three")
    }
    right = {"one": f" {said['one'].upper()}.", "two": ["no", said["two"]], "three": "wrong"}
    data = saved(tmp_path / "data", [{"q": key, "answer": it} for key, it in right.items()])
    words = ("accuracy", folder, "--data", data, "--max-new-tokens=4")
    assert "--prompt-field" in bench(*words, code=1).err
    result = bench(*words, "--prompt-field=q", "--json").json
    assert result["value"] == 2 / 3
    assert result["misses"] == [{"line": 3, "found": said["three"], "expected": ["wrong"]}]


def test_a_class_is_given_by_its_name_or_its_index(bench, tmp_path):
    folder = task_models.save("text-classification", tmp_path / "model")
    name = pipeline("text-classification", str(folder))("Hi")[0]["label"]
    index = list(task_models.LABELS.values()).index(name)
    data = saved(
        tmp_path / "data", [{"text": "Hi", "label": it} for it in (name, index, index + 1)]
    )
    assert "exact match 66.7%, 2 of 3" in bench("accuracy", folder, "--data", data).out


def test_answers_that_mean_something_else_do_not_match():
    assert normalised(' "Ｐaris." ') == normalised("paris")
    assert normalised(12.0) == normalised("12")
    assert len({*map(normalised, ["1.5", "15", "-15", ".15", "C", "C++"])}) == 6


@pytest.mark.parametrize(
    "data",
    [
        "\r\n".join(["", *LINES, "", " "]).encode("utf-8-sig"),
        "\r".join(LINES).encode("utf-16"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        json.dumps(RECORDS, indent=2).encode(),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    ],
    ids=["windows", "utf-16", "joined", "array", "indented"],
)
def test_a_file_is_read_as_people_save_it(tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    assert [record for _, record in read_records(tmp_path / "data")] == RECORDS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b" \n", "is empty"),
        (b'{"text": "a"}\n\n{"text": "b', "not JSON from line 3"),
        ('{"text": "é"}'.encode("cp1252"), "save it as UTF-8"),
        (b'{"text": "a"}\n"b"', "line 2 of"),
    ],
)
def test_a_damaged_file_is_named_before_any_build(bench, tmp_path, data, message):
    (tmp_path / "data").write_bytes(data)
    assert message in bench("accuracy", "no/model", "--data", tmp_path / "data", code=1).err

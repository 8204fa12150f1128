import json
from pathlib import Path

import pytest


def test_outputs_are_mended_then_paraphrased_and_can_be_scored(divslt, server, caplog):
    outputs = ["it it rains all day", "", "it rains all day", "no"]
    lines = (f"D-{n}\t-1\t{outputs[n]}\nD-{n}\t-2\tsecond best\n" for n in (2, 0, 3, 1))
    Path("generate-test.txt").write_text("".join(lines))

    def answer(request):
        if request.sentence == "no":
            return "I will not."
        return f"1. {request.sentence.replace('it it', 'it')}" if request.kind == "mend" else None

    server.answer = answer
    command = f"paraphrase --lang en --server {server.url} --model m --out llm --json"
    counts = json.loads(divslt(f"{command} --generated generate-test.txt"))
    assert counts == {"outputs": 4, "mended": 1, "paraphrases": 6, "flagged": 0, "short": 2}
    assert Path("llm/mended.txt").read_text() == "it rains all day\n\nit rains all day\nno\n"
    assert Path("llm/rank3.txt").read_text() == "it rains all day again\n\nit rains all day again\nno\n"
    assert "1 outputs got no mended form" in caplog.text
    asked = [request.sentence for request in server.requests if request.sentence != "no" and request.kind != "mend"]
    assert asked == ["it rains all day"] * 2

    Path("ref").write_text("it rains all day too\nsun\nit rains all day too\nno\n")
    scores = json.loads(divslt("score --hyp llm/rank1.txt llm/rank2.txt llm/rank3.txt --ref ref --lang en --json"))
    assert scores["rouge_bm"] == pytest.approx(75)

    Path("top.txt").write_text("\n".join(outputs))
    paid = len(server.requests)
    assert json.loads(divslt(f"{command} --hyp top.txt")) == counts
    assert len(server.requests) == paid


def test_output_with_a_gap_is_refused(divslt, server):
    Path("out.txt").write_text("D-0\t-1\ta\nD-2\t-1\tc\n")
    message = divslt(f"paraphrase --generated out.txt --lang en --server {server.url} --model m --out llm", 1)
    assert "out.txt has no output for sentence 1" in message

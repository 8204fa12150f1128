"""Ensembles and multilingual models against `fairseq-generate`, and archives as they are published."""

import re
import shutil
from argparse import Namespace
from itertools import takewhile

import pytest
import torch
from fairseq_stand_ins import save_translator, write_dictionaries
from simul_runs import ready_backend

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import EOS

WORDS = [f"w{n}" for n in range(20)]
LINES = ["w1 w2 w3", "w4", "w5 w9 w0 w11 w7", "w8 w8 w2 w19", "w13 w6", "w17 w3 w12 w10 w14 w1"]
SOURCES = [TextPrefix.of_words(line.split()) for line in LINES]
PAIRS = "--lang-pairs en-de,en-fr,fr-de"
SHARED = f"--task translation_multi_simple_epoch {PAIRS}"
MULTILINGUAL = {
    "tags in front": f"{SHARED} --encoder-langtok src --decoder-langtok --lang-dict {{data}}/langs.txt",
    "the target's tag in the source": f"{SHARED} --encoder-langtok tgt --langs fr,en,de",
    "tags for the ends": f"{SHARED} --encoder-langtok src --decoder-langtok --lang-tok-replacing-bos-eos",
    "mBART": "--task translation_from_pretrained_bart --langs de,en,fr",
    "a model for each pair": f"--task multilingual_translation {PAIRS} --encoder-langtok tgt --decoder-langtok",
}


@pytest.fixture
def data(tmp_path):
    folder = write_dictionaries(tmp_path / "bin", en=WORDS, de=WORDS, fr=WORDS)
    (folder / "langs.txt").write_text("fr\nde\nen\n")
    (folder / "test.en-fr.en.idx").touch()  # the multilingual task counts its shards by these
    for language in ("en", "fr"):
        (folder / f"test.en-fr.{language}").write_text("\n".join(LINES) + "\n")
    return folder


def multilingual(kind, data, path):
    extra = {"mBART": "-s en -t de", "a model for each pair": "--arch multilingual_transformer"}.get(kind, "")
    return save_translator(path, data, f"{MULTILINGUAL[kind].format(data=data)} {extra}")


def generated(run, data, checkpoints, flags):
    flags += " -s en -t fr --dataset-impl raw --beam 3 --batch-size 1 --num-workers 0 --cpu --user-dir fairseq_divslt"
    found = re.findall(
        r"^H-(\d+)\t\S+\t(.*)$", run(f"fairseq-generate {data} --path {checkpoints} {flags}").stdout, re.M
    )
    return [text for _, text in sorted(found)]


def translated(checkpoint, **options):
    backend = ready_backend(checkpoint, beam=3, max_len_a=0, max_len_b=9, **options)
    texts = [backend.text(found.tokens) for found in backend.extend([Request(source) for source in SOURCES])]
    assert len(set(texts)) > 2
    return texts


def test_an_ensemble_translates_as_fairseq_generate_does(run, data, tmp_path):
    members = [
        save_translator(tmp_path / f"{layers}.pt", data, f"-s en -t fr --decoder-layers {layers}", seed=layers)
        for layers in (1, 3)
    ]
    both = ":".join(map(str, members))
    assert translated(both) == generated(run, data, both, "--max-len-b 9 --min-len 0") != translated(members[0])
    identity = ready_backend(both).identity()
    save_translator(members[1], data, "-s en -t fr", seed=9)
    assert ready_backend(both).identity() != identity


def test_mbart_translates_as_fairseqs_generator_does(data, tmp_path):
    """fairseq-generate itself fails on this task, which looks for its options under an old name."""
    checkpoint = Checkpoint(multilingual("mBART", data, tmp_path / "model.pt"))
    checkpoint.task_config.target_lang = "fr"
    model, task = checkpoint.build()
    task.args, expected = checkpoint.task_config, []
    generator = task.build_generator([model], Namespace(beam=3, max_len_b=9, min_len=0))
    for line in LINES:
        source = task.source_dictionary.encode_line(line, add_if_not_exist=False).long()
        dataset = task.build_dataset_for_inference([source], [len(source)])
        tokens = generator.generate([model], dataset.collater([dataset[0]]))[0][0]["tokens"][:-1].tolist()
        expected.append(" ".join(task.target_dictionary[token] for token in takewhile(EOS.__ne__, tokens)))
    assert translated(checkpoint.path, target_lang="fr") == expected != translated(checkpoint.path)


@pytest.mark.parametrize("kind", [kind for kind in MULTILINGUAL if kind != "mBART"])
def test_a_multilingual_model_translates_as_fairseq_generate_does(run, data, tmp_path, kind):
    checkpoint = multilingual(kind, data, tmp_path / "model.pt")
    flags = f"{MULTILINGUAL[kind].format(data=data)} --min-len 0 --max-len-b {9 + (kind == 'tags in front')}"
    expected = generated(run, data, checkpoint, flags)
    assert translated(checkpoint, source_lang="en", target_lang="FR") == expected
    assert translated(checkpoint, source_lang="en", target_lang="de") != expected


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("kind", ["ensemble", "tags in front", "mBART"])
def test_peaks_are_those_of_fairseqs_own_attention(data, tmp_path, kind, beam):
    if kind == "ensemble":
        checkpoint = ":".join(str(save_translator(tmp_path / f"{n}.pt", data, "-s en -t de", seed=n)) for n in (1, 2))
    else:
        checkpoint = multilingual(kind, data, tmp_path / "model.pt")
    backend = ready_backend(checkpoint, source_lang="en", target_lang="de", beam=beam, max_len_a=0, attention_layer=1)
    framing, peaks = backend.model.framing, set()
    requests = [Request(source, (5, 6, 7)[: n % 4], attention=True) for n, source in enumerate(SOURCES)]
    for request, found in zip(requests, backend.extend(requests), strict=True):
        assert found.tokens[: len(request.committed)] == request.committed and EOS not in found.tokens
        source = torch.tensor([backend.source_tokens(request.source.text)])
        target = torch.tensor([[framing.start, *framing.forced, *found.tokens]])
        weights = sum(
            network(source, torch.tensor([source.size(1)]), target, alignment_layer=0)[1]["attn"][0][0]
            for network in backend.model.networks
        )
        words = weights[len(framing.forced) + len(request.committed) : -1, len(framing.before_source) :]
        assert found.peaks == tuple(words[:, : len(request.source)].argmax(1).tolist())
        peaks.update(found.peaks)
    assert len(peaks) > 2


@pytest.mark.parametrize("kind", ["tags in front", "mBART"])
def test_an_archive_is_found_beside_its_checkpoint(data, tmp_path, kind):
    archive = tmp_path / "archive"
    archive.mkdir()
    expected = translated(multilingual(kind, data, archive / "model.pt"), source_lang="en", target_lang="de")
    shutil.copy(data / "dict.en.txt", archive / "dict.txt")
    shutil.copy(data / "langs.txt", archive)
    shutil.rmtree(data)
    assert translated(archive / "model.pt", source_lang="en", target_lang="de") == expected


def test_mistakes_are_named(data, tmp_path):
    shared = multilingual("tags in front", data, tmp_path / "shared.pt")
    by_pair = multilingual("a model for each pair", data, tmp_path / "pairs.pt")
    plain = save_translator(tmp_path / "plain.pt", data, "-s en -t de")
    other_data = write_dictionaries(tmp_path / "other", en=WORDS, de=WORDS[::-1])
    other = save_translator(tmp_path / "other.pt", other_data, "-s en -t de")
    for checkpoint, options, message in [
        (shared, {"source_lang": "en"}, "needs --mt-target-lang. It has de, fr"),
        (shared, {"source_lang": "de", "target_lang": "fr"}, "--mt-source-lang de: .* It has en, fr"),
        (by_pair, {"source_lang": "fr", "target_lang": "fr"}, "no model for fr-fr"),
        (plain, {"target_lang": "fr"}, "trained for de"),
        (plain, {"prompt": "{source}"}, "leave out --mt-prompt"),
        (plain, {"attention_layer": 3}, "has 2 decoder layers"),
        (plain, {"data": tmp_path}, "lacks the dictionaries"),
        (f"{plain}:{other}", {}, "different dictionaries"),
        (f"{plain}:absent.pt", {}, "absent.pt: cannot be read"),
        ("checkpoints/best.pt", {}, "best.pt: cannot be read as a fairseq checkpoint .No such file"),
        (tmp_path, {}, "name a checkpoint such as .*other.pt"),
    ]:
        with pytest.raises(UserError, match=message):
            ready_backend(checkpoint, **options)


def test_a_model_without_cross_attention_says_so(data, tmp_path):
    flags = "-s en -t de --no-cross-attention --cross-self-attention"
    assert not ready_backend(save_translator(tmp_path / "model.pt", data, flags)).has_attention

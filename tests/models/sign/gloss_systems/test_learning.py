"""Both systems learn the demo corpus, which is drawn: this is no evidence about real signing."""

import pytest
import sacrebleu
from architectures import held_out, train
from gloss_systems import System

from fairseq_divslt.corpora.sign.caches import join_corpora
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.demo.signing import write_signing_corpus
from fairseq_divslt.text.normalise import normalise

pytestmark = pytest.mark.slow

SIZES = {"head_dim": 32, "head_ffn_dim": 32, "embed_dim": 48, "ffn_embed_dim": 64, "frame_size": 16}
SIZES |= {"dropout": 0.0, "head_dropout": 0.0, "pose_network": "plain"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    tables = write_signing_corpus(folder, repeats=1, with_poses=True)
    del tables["test"]
    prepare_corpus(tables, PrepareOptions("table", "en", "video"), folder / "video")
    options = PrepareOptions("table", "en", "pose", skeleton=str(folder / "skeleton.json"))
    prepare_corpus({split: folder / f"{split}-poses.csv" for split in tables}, options, folder / "poses")
    join_corpora(Corpus(folder / "video"), Corpus(folder / "poses"), folder / "both")
    return folder / "both"


@pytest.mark.parametrize(("arch", "inputs"), [("mmtlb_tiny", "pose"), ("two_stream_tiny", "video,pose")])
def test_it_translates_and_recognises_sentences_that_training_never_saw(demo, arch, inputs):
    system = System(demo, arch, strategy="first", inputs=inputs, **SIZES)
    train(system, 200, 5e-3)
    batch, model = held_out(system), system.model
    search = Generator(BeamSettings(1, 1, 0), system.task.spec.vocabulary.decode, max_length_b=20)
    found = [search.to_text(ranked[0]["tokens"].tolist()) for ranked in search.generate([model], batch)]
    bleu = sacrebleu.corpus_bleu(found, [[normalise(texts[0]) for texts in batch["reference_texts"]]]).score
    errors, glosses = model.ctc.count_errors(model.encode(batch["net_input"]), batch["glosses"])
    assert bleu >= 80
    assert errors <= glosses / 10

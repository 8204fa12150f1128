"""Runs the baseline of the DivSLT paper's Appendix H: a language model makes an output fluent, then paraphrases it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.corpora.text.generated import read_whole_run
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.references.checks import changed_numbers, wording
from fairseq_divslt.references.paraphrase import Paraphraser
from fairseq_divslt.references.prompts import MAX_SENTENCE, TOO_LONG
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.manifests import write_manifest
from fairseq_divslt.storage.outputs import atomic_folder

logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "rewritten-output", 1


def read_outputs(path: Path, generated: bool) -> list[str]:
    """Read a system's output: a sentence a line or, if fairseq `generated` it, each clip's top hypothesis."""
    outputs = [sentence.hypotheses[0] for sentence in read_whole_run(path)] if generated else read_lines(path)
    if not generated and not any(map(wording, outputs)):
        raise UserError(f"{path} is empty.")
    too_long = [number for number, text in enumerate(outputs) if len(text) > MAX_SENTENCE]
    raise_problems([f"{path}, line {f'D-{n}' if generated else n + 1}: {TOO_LONG}" for n in too_long])
    return outputs


def rewrite(outputs: Sequence[str], paraphraser: Paraphraser, lang: str, out: Path) -> dict[str, int]:
    """Write the fluent (*mended*) form of `outputs` to `out/mended.txt`, and their k-th paraphrases to `rankK.txt`.

    Where a paraphrase is missing, the mended sentence stands in. Return the counts that `divslt paraphrase` prints.
    """
    answers = paraphraser.chat.map(paraphraser.mend, [text for text in outputs if wording(text)], "mending")
    if failed := [text for text, answer in answers.items() if answer is None]:
        logger.warning("%d outputs got no mended form, and stay as they are, such as %r", len(failed), failed[0])
    mended = [answers.get(text) or " ".join(text.split()) for text in outputs]
    results = paraphraser.paraphrase_all({text: () for text in mended if wording(text)})
    ranked = [results[text].texts if text in results else [] for text in mended]

    files = {"mended.txt": mended}
    for rank in range(paraphraser.count):  # padded, so that rank*.txt lists them in order
        name = f"rank{rank + 1:0{len(str(paraphraser.count))}}.txt"
        files[name] = [texts[rank] if rank < len(texts) else text for text, texts in zip(mended, ranked, strict=True)]
    with atomic_folder(out, _FORMAT) as folder:
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        write_manifest(folder, _FORMAT, _VERSION, {"lang": lang})
    return {
        "outputs": len(outputs),
        "mended": sum(wording(before) != wording(after) for before, after in zip(outputs, mended, strict=True)),
        "paraphrases": sum(map(len, ranked)),
        "flagged": sum(
            bool(changed_numbers(output, text, lang))
            for output, texts in zip(outputs, ranked, strict=True)
            for text in texts
        ),
        "short": sum(len(texts) < paraphraser.count for texts in ranked),
    }

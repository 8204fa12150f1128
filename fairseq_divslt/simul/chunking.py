"""Shows where a segmenter cuts, without translating."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.declarations import given_values
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import Resources, Segmenter
from fairseq_divslt.simul.policies.iclp import ByConstituent, TreeLabels
from fairseq_divslt.simul.policy import build_policy, for_sentence
from fairseq_divslt.simul.predictors import load_predictor
from fairseq_divslt.simul.source_checks import check_times
from fairseq_divslt.simul.sources.files import is_timed, read_sources
from fairseq_divslt.simul.sources.units import Unit, text_prefix


def chunks(units: Sequence[Unit], segmenter: Segmenter) -> list[str]:
    """Return the text of each chunk into which `segmenter` cuts a sentence."""
    edges = sorted({0, *map(for_sentence(segmenter).read, units), len(units)})
    return [text_prefix(units[start:end]).text for start, end in pairwise(edges)]


def text_chunks(path: Path, values: Mapping[str, Any]) -> Iterator[list[str]]:
    """Return the chunks of each source in a file, under the policy that the options' `values` describe."""
    from fairseq_divslt.corpora.text.parallel import source_pipeline

    pipeline = values.get("mt_data") and source_pipeline(values["mt_data"])
    count_tokens = (lambda word: len(pipeline.encode(word))) if pipeline else None
    policy = build_policy(values, Resources(None, count_tokens, cache(load_predictor)))
    if policy.long_form:
        raise UserError("this shows the chunks of single sentences. For a talk, see `divslt simul show --long-form`.")
    sources = read_sources(path, policy.read_unit)
    check_times(policy, is_timed(sources))
    return (chunks(units, policy.segmenter) for units in sources)


def tree_chunks(path: Path, values: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield the chunks of each tree in a file, cut by ICLP's rules on the tree's own labels."""
    from fairseq_divslt.corpora.text.treebank import read_trees

    if any(values.get(name) for name in ("segmenter", "segmenter_checkpoint", "chunk_size", "wait_k")):
        raise UserError("--trees cuts by the trees' own labels. For another segmenter, give --text.")
    trees, segmenter = read_trees(path), ByConstituent(**given_values(ByConstituent, values))
    segmenter.check_labels({word.label for tree in trees for word in tree})
    for tree in trees:
        segmenter.predictor = TreeLabels([word.label for word in tree])
        yield chunks([Unit(word.word) for word in tree], segmenter)

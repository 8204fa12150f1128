"""Shows where a segmenter cuts, without translating."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import TextPrefix, Unit
from fairseq_divslt.backends.options import given_values
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policies.parts import Resources, Segmenter
from fairseq_divslt.simul.policies.policy import Policy, build_policy, for_sentence
from fairseq_divslt.simul.policies.predicted import ByConstituent, TreeLabels
from fairseq_divslt.simul.sentences.finder import Extent, Finder
from fairseq_divslt.simul.sentences.words import RestoringFinder, is_talk
from fairseq_divslt.simul.sources.base import Source, Tick, are_timed
from fairseq_divslt.simul.sources.files import read_sources


def chunks(units: Sequence[Unit], segmenter: Segmenter) -> list[str]:
    """Return the text of each chunk into which `segmenter` cuts a sentence."""
    edges = sorted({0, *map(for_sentence(segmenter).read, units), len(units)})
    return [TextPrefix.of_units(units[start:end]).text for start, end in pairwise(edges)]


def text_chunks(path: Path, values: Mapping[str, Any]) -> Iterator[list[str]]:
    """Return the chunks of each source in a file, under the policy that the options' `values` describe."""
    from fairseq_divslt.corpora.text.parallel import source_pipeline

    pipeline = values.get("mt_data") and source_pipeline(values["mt_data"])
    count_tokens = (lambda word: len(pipeline.encode(word))) if pipeline else None
    policy = build_policy(values, Resources(None, count_tokens, cache(ModelLoader(None).predictor)))
    sources = read_sources(path, policy.options.read_unit)
    policy.check_times(are_timed(sources))
    return ([c for units in _sentences(source, policy) for c in chunks(units, policy.segmenter)] for source in sources)


def _sentences(source: Source, policy: Policy) -> Iterator[list[Unit]]:
    extent = Extent.LONG if policy.options.long_form or is_talk(source) else Extent.SHORT
    finder, units = (
        Finder() if policy.options.one_sentence else RestoringFinder(extent, None, policy.sentence_model),
        [],
    )
    for item, last in source.arriving():
        for unit, ending in finder.tick(item.time) if isinstance(item, Tick) else finder.read(item, last):
            units += [unit] if unit else []
            if ending:
                yield units
                units = []


def tree_chunks(path: Path, values: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield the chunks of each tree in a file, cut by ICLP's rules on the tree's own labels."""
    from fairseq_divslt.corpora.text.label_corpus import read_trees

    if any(values.get(name) for name in ("segmenter", "segmenter_checkpoint", "chunk_size", "wait_k")):
        raise UserError("--trees cuts by the trees' own labels. For another segmenter, give --text.")
    trees, segmenter = read_trees(path), ByConstituent(**given_values(ByConstituent, values))
    segmenter.check_labels({word.label for tree in trees for word in tree})
    for tree in trees:
        segmenter.predictor = TreeLabels([word.label for word in tree])
        yield chunks([Unit(word.word) for word in tree], segmenter)

"""The manual's links lead somewhere, and its commands, flags and Python names exist."""

import argparse
import pkgutil
import re
import shlex

import pytest
from support import ROOT

from fairseq_divslt.cli import _parser

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
# Those of pip, torchrun, Hydra and sacreBLEU; a placeholder; and the options of the example in extending.md.
FOREIGN_FLAGS = {
    *("--no-build-isolation", "--nproc-per-node", "--no-python", "--nnodes", "--rdzv-backend", "--rdzv-endpoint"),
    *("--multirun", "--config-dir", "--config-name", "--paired-bs", "--no-NAME", "--hold"),
}
FLAG = r"(?<![\w-])--[a-z][\w-]*\b(?!-)(?<!-)"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub("```.*?```", "", read(page), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(parser):
    """Yields `parser` and those of all its subcommands."""
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def flags(*parsers):
    return {flag for parser in parsers for flag in parser._option_string_actions}


@pytest.fixture(scope="module")
def known_flags():
    from fairseq import options, registry, tasks
    from fairseq.dataclass.utils import gen_parser_from_dataclass
    from fairseq.models import MODEL_REGISTRY
    from simuleval import options as simuleval_options

    import fairseq_divslt

    fairseq_divslt.register()
    parsers = [*commands(_parser()), options.get_training_parser(), options.get_generation_parser()]
    parsers.append(options.get_preprocessing_parser())
    parsers.append(simuleval := simuleval_options.general_parser())
    simuleval_options.add_evaluator_args(simuleval)
    simuleval_options.add_dataloader_args(simuleval, ["--source-type", "speech", "--target-type", "text"])
    registered = [*tasks.TASK_REGISTRY.values(), *MODEL_REGISTRY.values()]
    registered += [cls for kind in registry.REGISTRIES.values() for cls in kind["registry"].values()]
    for cls in registered:
        is_used = cls.__name__ in ("TransformerModel", "FairseqAdam", "FairseqNAG")
        if is_used or cls.__module__.startswith("fairseq_divslt"):
            parsers.append(parser := argparse.ArgumentParser())
            if config := getattr(cls, "__dataclass", None):
                gen_parser_from_dataclass(parser, config())
            else:
                cls.add_args(parser)
    scripts = [flag for path in (ROOT / "scripts").rglob("*.py") for flag in re.findall(f'"({FLAG})"', read(path))]
    return flags(*parsers).union(scripts, FOREIGN_FLAGS)


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^:)#]*)#?([^:)]*)\)", read(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"](docs/{page.name}) |" not in read(ROOT / "README.md")] == []


def test_every_image_is_shown():
    text = "".join(map(read, PAGES))
    assert [image.name for image in (ROOT / "docs/images").iterdir() if f"images/{image.name})" not in text] == []


def test_the_code_names_only_pages_that_exist():
    files = [path for folder in ("fairseq_divslt", "scripts", "examples") for path in (ROOT / folder).rglob("*")]
    text = "".join(read(path) for path in files if path.suffix in (".py", ".sh"))
    assert set(re.findall(r"docs/([\w-]+\.md)", text)) <= {page.name for page in MANUAL}


def test_the_divslt_command_lines_parse():
    blocks = [block for page in PAGES for block in re.findall(r"```(?:sh|console)\n(.*?)```", read(page), re.DOTALL)]
    lines = re.findall(r"(?:^|[$|] )divslt (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        _parser().parse_args(shlex.split(line, comments=True))


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_flags_that_a_page_names_exist(page, known_flags):
    assert set(re.findall(FLAG, read(page))) - known_flags == set()


def test_the_manual_names_every_command_and_its_flags():
    text, parsers = "".join(map(read, MANUAL)), list(commands(_parser()))
    assert [parser.prog for parser in parsers if " ".join(parser.prog.split()[-2:]) not in text] == []
    assert flags(*parsers) - set(re.findall(FLAG, text)) - {"-h", "--help", "--version"} == set()


def test_the_public_names_exist():
    names = re.findall(r"^\| `(fairseq_divslt\.[\w.]+)` \|", read(ROOT / "docs/compatibility.md"), re.MULTILINE)
    assert len(names) >= 6
    assert all(callable(pkgutil.resolve_name(name)) for name in names)

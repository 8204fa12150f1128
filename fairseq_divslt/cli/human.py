from fairseq_divslt.cli.common import Commands


def add_parser(commands: Commands) -> None:
    pass

"""Spares the tests most of the second that Hydra takes each time fairseq turns a command line into its options.

Hydra parses some 300 overrides with ANTLR, nearly all of them the same defaults each time, and copies its whole store
of schemas, which it then only reads. Commands that a test starts `fresh` run Hydra as it is.
"""

import copy
import sys

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser

_parse_rule, _parsed = OverridesParser.parse_rule, {}


def _parse_once(parser, text, rule):
    if (text, rule) not in _parsed:
        _parsed[text, rule] = _parse_rule(parser, text, rule)
    return copy.deepcopy(_parsed[text, rule])


OverridesParser.parse_rule = _parse_once
ConfigStore.__deepcopy__ = lambda store, memo: store

if "fairseq" in sys.modules:  # as in the process that commands are forked from, which hands the defaults down to them
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), ["data", "--arch=transformer", "--optimizer=adam"])
    )

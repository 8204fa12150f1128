"""Spares the tests most of the second that Hydra takes each time fairseq turns a command line into its options.

Each time, Hydra parses some 300 overrides with ANTLR, nearly all of them the same defaults, reads and merges the same
files, copies its whole store of schemas, and looks up the source of every frame on the stack to find its caller.
Commands that a test starts `fresh` run Hydra as it is.
"""

import copy
import inspect
import sys
from functools import partial
from types import SimpleNamespace

from hydra._internal import utils
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser


def _remember(owner, name, key):
    """Let a method give copies of its first result for each `key` of its arguments."""
    method, results = getattr(owner, name), {}

    def remembered(self, *args, **kwargs):
        if (known_as := key(self, *args, **kwargs)) not in results:
            results[known_as] = method(self, *args, **kwargs)
        return copy.deepcopy(results[known_as])

    setattr(owner, name, remembered)


def _places(repository):
    return tuple(source.full_path() for source in repository.get_sources())


_remember(OverridesParser, "parse_rule", lambda parser, text, rule: (text, rule))
utils.inspect = SimpleNamespace(**vars(inspect) | {"stack": partial(inspect.stack, context=0)})
ConfigStore.__deepcopy__ = lambda store, memo: store
if hasattr(ConfigLoaderImpl, "_compose_config_from_defaults_list"):  # conda-forge's fairseq has an older Hydra
    _remember(ConfigRepository, "load_config", lambda repository, config_path: (_places(repository), config_path))
    _remember(ConfigRepository, "group_exists", lambda repository, config_path: (_places(repository), config_path))
    _remember(
        ConfigLoaderImpl,
        "_compose_config_from_defaults_list",
        lambda loader, defaults, repo: (_places(repo), *(default.config_path for default in defaults)),
    )

if "fairseq" in sys.modules:  # as in the process that commands are forked from, which hands the defaults down to them
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), ["data", "--arch=transformer", "--optimizer=adam"])
    )

"""Replaces a function of another library while the program runs. No installed file is changed."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Patch:
    """Records that the function `name` of `owner`, which was `original`, now calls `replacement`."""

    owner: Any
    name: str
    original: Callable[..., Any]
    replacement: Callable[..., Any]


PATCHES: list[Patch] = []  # every replacement made so far, in order


def replaces(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put the decorated function in place of the function `name` of `owner`, a module or a class.

    The decorated function gets the original first, and then the call's arguments. Callers see the original's
    signature, and may name any argument: those that the original requires arrive by position all the same.
    """

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            return replacement(original, *call.args, **call.kwargs)

        vars(patched)["__signature__"] = signature  # fairseq asks `getfullargspec`, which looks through no wrapper
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(patched) if is_static else patched)
        PATCHES.append(Patch(owner, name, original, replacement))

    return install

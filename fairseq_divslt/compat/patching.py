"""Replaces a function of another library while the program runs. No installed file is changed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
PATCHES: list[tuple[Any, str, Function, Function]] = []  # each one's owner, name, original function and replacement


def replaces(owner: Any, name: str) -> Callable[[Function], None]:
    """Put the decorated function in place of the function `name` of `owner`, a module or a class.

    The decorated function gets the original first, and then the call's arguments. Callers see the original's
    signature, and may name any argument: those that the original requires arrive by position all the same.
    """

    def install(replacement: Function) -> None:
        original = getattr(owner, name)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            return replacement(original, *call.args, **call.kwargs)

        vars(patched)["__signature__"] = signature  # fairseq asks `getfullargspec`, which looks through no wrapper
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(patched) if is_static else patched)
        PATCHES.append((owner, name, original, replacement))

    return install

"""Echoless makes two-way sync safe. `Guard` is its rules with no broker; `echoless run` is the worker."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from echoless.engine.memory import Guard

__all__ = ["Guard"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts quickly.
    if name == "Guard":
        from echoless.engine.memory import Guard

        return Guard
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

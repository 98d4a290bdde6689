"""The reference agents, which `forms` lists by name, and `Script`, for code that owns its loop."""

from typing import TYPE_CHECKING, Any

__all__ = ["Script"]

if TYPE_CHECKING:
    from .script import Script
else:

    def __getattr__(name: str) -> Any:
        """Listing the agents must not have to import Gymnasium."""
        if name != "Script":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .script import Script

        return Script

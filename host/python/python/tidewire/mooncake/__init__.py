"""Mooncake's `TransferEngine` on Tidewire, with Mooncake's arguments and return codes.

`python -m tidewire.mooncake PROGRAM...` runs a program with this in place of `mooncake.engine`.
A call that fails returns its code, and logs the cause to the logger `tidewire.mooncake`.
"""

from ._engine import TransferEngine

__all__ = ["TransferEngine"]

"""What a program gets as `mooncake.engine`."""

from tidewire.mooncake import TransferEngine

__all__ = ["TransferEngine"]

"""Converting trained networks to a model file."""

from unrain.lab.export.assembly import export

__all__ = ["export"]

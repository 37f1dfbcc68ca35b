"""The base class of all validated settings."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from unrain.errors import CorruptError, translate_read_errors


class Schema(BaseModel):
    """Immutable fields. An unknown field is a validation error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read_json(cls, path: Path) -> Self:
        with translate_read_errors(path):
            try:
                return cls.model_validate_json(path.read_bytes())
            except ValidationError as error:
                raise CorruptError("is damaged, or was written by a newer unrain") from error

    def find_changed_fields(self, other_settings: Self) -> list[str]:
        return [name for name, value in self if value != getattr(other_settings, name)]

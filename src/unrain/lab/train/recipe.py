"""Reading a recipe from a TOML file."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from unrain.errors import RecipeError, translate_read_errors
from unrain.lab.recipe import Recipe

_TYPE_NAMES = {bool: "a boolean", int: "a number", float: "a number", str: "a string"}


def read_recipe(path: Path) -> Recipe:
    """Return the recipe at `path`. Raises `RecipeError`, which names each invalid setting."""
    with translate_read_errors(path):
        content = path.read_bytes()
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
        recipe = Recipe.model_validate(table)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise RecipeError(f"not UTF-8 TOML: {error}", path) from error
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, x['loc'])) or 'recipe'}: {x['msg']}" for x in error.errors())
        raise RecipeError("; ".join(causes), path) from error
    if cause := "; ".join(_find_type_mismatches(table, recipe.model_dump())):
        raise RecipeError(cause, path)
    return recipe


def _find_type_mismatches(raw_value: Any, parsed_value: Any, name: str = "") -> Iterator[str]:
    """Yield a message for each value in `raw_value` that has another type in `parsed_value`.

    Pydantic's strict mode would also reject a whole number that is written as ``4e4``.
    """
    if isinstance(raw_value, dict | list):
        for key in raw_value if isinstance(raw_value, dict) else range(len(raw_value)):
            yield from _find_type_mismatches(
                raw_value[key], parsed_value[key], f"{name}.{key}".lstrip(".")
            )
    elif (actual := _TYPE_NAMES[type(raw_value)]) != (expected := _TYPE_NAMES[type(parsed_value)]):
        yield f"{name}: must be {expected}, not {actual}"

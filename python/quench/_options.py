"""Python's values as the tools spell them."""

import os
from collections.abc import Iterator, Mapping, Sequence

Shapes = str | Mapping[str, Sequence[int]]
Value = str | int | float | bool | os.PathLike[str] | Shapes | Sequence[str] | None


def shapes_text(shapes: Shapes) -> str:
    """{"ids": (1, 128)} becomes 'ids':1x128."""
    if isinstance(shapes, str):
        return shapes
    quoted = {(f'"{name}"' if "'" in name else f"'{name}'"): sizes for name, sizes in shapes.items()}
    return ",".join(f"{name}:{'x'.join(map(str, sizes)) or 'scalar'}" for name, sizes in quoted.items())


def arguments(options: Mapping[str, Value]) -> Iterator[str]:
    """max_error=0.02 becomes --max-error=0.02. True is a flag, False and None are left out, and a list repeats."""
    for name, value in options.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            yield option
        elif isinstance(value, Mapping):
            yield f"{option}={shapes_text(value)}"
        elif isinstance(value, list | tuple):
            yield from (f"{option}={item}" for item in value)
        elif isinstance(value, os.PathLike):
            yield f"{option}={os.fspath(value)}"
        elif value is not False and value is not None:
            yield f"{option}={value}"

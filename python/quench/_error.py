"""The module's one exception."""


class Error(RuntimeError):
    """A tool failed, or a plan could not be loaded or run."""

    __module__ = "quench"


def failure(message: str, hint: str) -> Error:
    return Error(f"{message}\n  try: {hint}" if hint else message)

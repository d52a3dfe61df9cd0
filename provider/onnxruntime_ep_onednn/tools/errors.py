"""How a command fails: the one error that it shows to its user, and its exit status."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

BAD_USAGE = 2
INTERRUPTED = 128 + signal.SIGINT
PIPE_CLOSED = 128 + signal.SIGPIPE


class ToolError(Exception):
    """A command cannot go on. Its user gets the message as one line, and exit status 2."""


@contextmanager
def explained_as(cause: str) -> Iterator[None]:
    """Turn any failure into a ToolError. ONNX Runtime's exceptions share no narrower base."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"{cause}: {summarise(error)}") from error


def summarise(error: Exception) -> str:
    """An error's message on one line, without the wrapping that ONNX Runtime adds."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    message = str(error).rpartition("Status Message:")[2]
    if message.startswith("[ONNXRuntimeError]"):
        message = message.split(" : ", 3)[-1]
    return " ".join(message.split()) or type(error).__name__

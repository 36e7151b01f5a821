"""Tell the user why the process is about to pause."""

import logging
from functools import cache

MESSAGE = (
    "ctpsrl is compiling the code that decides and learns. Each part takes some seconds when it is "
    "first needed, and is then cached for later runs."
)
_logger = logging.getLogger("ctpsrl.jit")


@cache
def announce() -> None:
    """Log the message, once in a process. Unless logging is set up, it goes to standard error."""
    _logger.warning(MESSAGE)


def silence() -> None:
    """Leave the message to another process."""
    _logger.disabled = True


def show_compiling_as_text() -> None:
    """Send the message straight to standard error, however the other logging is set up."""
    _logger.setLevel(logging.WARNING)
    _logger.propagate = False

"""Put a question to the person at the terminal, if there is one."""

import os
import sys


def has_terminal() -> bool:
    """Standard input may hold the spec, so it is standard error that tells whether someone is watching."""
    if not sys.stderr.isatty():
        return False
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()  # a background job would be stopped by reading
    except OSError:  # not this process's own terminal
        return False


def ask(question: str) -> str | None:
    """The line that is typed. None once the input has ended."""
    import termios

    with open("/dev/tty", errors="replace") as terminal:
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        print(f"{question} ", end="", file=sys.stderr, flush=True)
        if not (line := terminal.readline()):
            print(file=sys.stderr)
        return line.strip() if line else None


def choose(question: str, *choices: str) -> str | None:
    """One of `choices`, typed whole or by its beginning. None once the input has ended."""
    while (answer := ask(f"{question} [{'/'.join(choices)}]")) is not None:
        if len(meant := [choice for choice in choices if choice.startswith(answer.lower())]) == 1:
            return meant[0]
    return None

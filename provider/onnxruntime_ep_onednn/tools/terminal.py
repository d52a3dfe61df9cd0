"""All that the commands print. Text goes through here so that no name is read as markup."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from onnxruntime_ep_onednn.text import printable

UNLIMITED_WIDTH = 10_000  # in a file or a pipe, a name must stay whole for grep


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means a difference


def say(line: str = "", style: str = "") -> None:
    _console().print(Text(printable(line), style), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], most: int | None = None) -> None:
    """Print a table, unless it is empty. A heading that starts with > aligns to the right."""
    listed = list(rows)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        if heading.startswith(">"):
            drawn.add_column(heading[1:], justify="right", no_wrap=True)
        else:
            drawn.add_column(heading, overflow="fold")
    for row in listed[:most]:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    if rest := len(listed) - drawn.row_count:
        drawn.caption, drawn.caption_justify = f"and {rest:,} more", "left"
    if listed:
        _console().print(drawn, "", sep="")


def labelled(rows: Iterable[tuple[str, str]]) -> None:
    """Print texts that wrap beside their labels."""
    drawn = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in rows:
        drawn.add_row(label, Text(printable(text)))
    for line in _console().render_lines(drawn, pad=False):
        text_of_line = Text.assemble(*((part.text, part.style or "") for part in line))
        text_of_line.rstrip()
        _console().print(text_of_line)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def pass_on(log: str) -> None:
    """Show what a child process wrote to its standard error."""
    for line in log.splitlines():
        _console(stderr=True).print(Text(printable(line)), soft_wrap=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows the state of a long job: in place, or in a log line by line."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield pass_on
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True) as display:
        task = display.add_task("")
        yield lambda state: display.update(task, description=state)


@contextmanager
def progress_bar(stages: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that begins the next stage of a job. A pipe or a file is shown nothing."""
    console = _console(stderr=True)
    columns = TimeElapsedColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=stages, completed=-1)
        yield lambda stage: bar.update(task, description=stage, advance=1, refresh=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many others there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def quoted(names: Iterable[str]) -> str:
    return some([f"'{name}'" for name in names], most=10) or "nothing"


def wrote(path: Path) -> None:
    say(f"Wrote {path}")


def _console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr)
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    return console

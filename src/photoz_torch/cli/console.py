"""What the commands print. Users' text is never read as markup."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from photoz_torch.description import Table


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(
            "".join(character if character.isprintable() else " " for character in line), flush=True
        )


class _Printer(logging.Handler):
    """It gives each warning once, though a file may be read several times."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self.warnings:
            say([f"  {text}" if record.name.startswith("photoz_torch.training") else text])
        if record.levelno >= logging.WARNING:
            self.warnings.add(text)


def show_progress() -> None:
    logger = logging.getLogger("photoz_torch")
    logger.handlers, logger.propagate = [_Printer()], False
    logger.setLevel(logging.INFO)


def show(table: Table) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(table.header):
        grid.add_column(
            Text(name), justify="left" if place < table.text_columns else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(Text(f"\n{table.title}", "bold"), grid)
    if table.note:
        console.print(Text(table.note, "dim"), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function of the rows just done and the total.

    The bar appears with the first of them.
    """
    columns = rich.progress.TextColumn("{task.completed:,} rows"), rich.progress.TimeElapsedColumn()
    bar = rich.progress.Progress(
        *rich.progress.Progress.get_default_columns()[:3], *columns, refresh_per_second=2
    )
    task = bar.add_task(title, total=None)

    def advance(rows: int, total: int | None) -> None:
        bar.start()
        bar.update(task, advance=rows, total=total)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()

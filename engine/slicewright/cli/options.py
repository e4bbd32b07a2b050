"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    """The values of `--output`."""

    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


FILES_HELP = "Kubernetes objects: YAML or JSON, gzipped or not; a folder; or - for standard input."

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help=FILES_HELP, show_default=False)]
Now = Annotated[
    str | None,
    typer.Option(
        "--now",
        metavar="TIME",
        help="When to decide, in RFC 3339. Default: when the files were taken, or else the clock.",
    ),
]
PolicyFile = Annotated[Path | None, typer.Option("--policy", metavar="FILE", help="A policy file.")]
FairSharing = Annotated[bool, typer.Option("--fair-sharing", help="Use Kueue's fair sharing rules.")]
BudgetMs = Annotated[
    int | None,
    typer.Option(
        "--budget-ms", metavar="N", min=0, help="Search time for one decision. Default: the policy's, or 250."
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the result.")]
HtmlFile = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write one self-contained HTML page.")
]

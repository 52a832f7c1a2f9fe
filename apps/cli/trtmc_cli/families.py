"""`trtmc families`."""

from collections.abc import Sequence

import trtmc
from trtmc_cli.flags import Parser
from trtmc_cli.output import show, show_json, table

_DESCRIPTION = "List the supported kinds of model, those on TRTMC_FAMILY_PATH included."


def execute(command: str, words: Sequence[str]) -> None:
    arguments = Parser(command, "[--json]", _DESCRIPTION).parse(words)
    rows = [(family.name, family.description) for family in trtmc.list_families()]
    if arguments.json:
        show_json({"families": [{"name": name, "description": text} for name, text in rows]})
    else:
        show(table(rows))

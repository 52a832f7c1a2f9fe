"""`trtmc build`."""

from collections.abc import Sequence

import trtmc
from trtmc_cli.flags import Parser, build_options
from trtmc_cli.output import quiet_libraries, show, show_json

_DESCRIPTION = """\
Turn a Hub id or a checkpoint folder into a bundle.
The file appears only when it is complete, and replaces nothing but another bundle.

  trtmc build HuggingFaceTB/SmolLM2-135M-Instruct -o chat.bundle
  trtmc build ./my-model -o mine.bundle --backend cuda --sm 90
"""


def execute(command: str, words: Sequence[str]) -> None:
    parser = Parser(command, "MODEL -o X.bundle [flags]", _DESCRIPTION)
    parser.add_argument("model", metavar="MODEL", help="a Hub id or a checkpoint folder")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the bundle to write")
    parser.add_build_flags()
    arguments = parser.parse(words)

    quiet_libraries()
    path = trtmc.build(arguments.model, arguments.output, **build_options(arguments))
    header, size = trtmc.inspect(path), path.stat().st_size
    if arguments.json:
        show_json({"path": str(path), "bytes": size} | header)
        return
    options = header["options"]
    gpu = f" (SM {options['sm']})" if options["sm"] else ""
    show(
        f"Built {path}, {size / 1e6:,.1f} MB: {header['family']} for {', '.join(header['tasks'])}, "
        f"on {header['backend']}{gpu} at {options['precision']}"
    )

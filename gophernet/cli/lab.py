"""`gophernet lab`."""

import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from .options import out_option
from .printing import note, say


@click.command(short_help="Explore networks live in the browser.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 picks a free one.  [8642, if free]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@out_option
def lab(port: int | None, no_browser: bool, out: Path) -> None:
    """Open the lab: why tanh failed, a playground, backpropagation step by step, and your own data and runs.

    It runs on this machine, offline, until you press Ctrl-C.

    \b
    Examples:
      gophernet lab
      gophernet lab --port 0 --no-browser
    """
    from gophernet.lab.server import Lab

    server = Lab(out, port)
    say(f"The lab is at {server.address}")
    note("Press Ctrl-C to stop it.")
    if not no_browser:  # some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.open()

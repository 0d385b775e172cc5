"""`gophernet completion`."""

import click
from click.shell_completion import get_completion_class


@click.command(short_help="Print a shell's completion script.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags, data sets and run names.

    \b
    Examples:
      eval "$(gophernet completion bash)"       # in ~/.bashrc; likewise for zsh
      gophernet completion fish > ~/.config/fish/completions/gophernet.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "gophernet", "_GOPHERNET_COMPLETE").source())

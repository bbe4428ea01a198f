"""`gpuward completion`: prints the script by which a shell completes our commands."""

import click

SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for tab completion in a shell.

    To install it:

    \b
    bash:  eval "$(gpuward completion bash)"   in ~/.bashrc
    zsh:   eval "$(gpuward completion zsh)"    in ~/.zshrc, after compinit
    fish:  gpuward completion fish > ~/.config/fish/completions/gpuward.fish
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "gpuward", "_GPUWARD_COMPLETE").source())

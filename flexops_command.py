"""The arguments of the `flexops` command. Its work is in `tf_flexops.cli`.

This stands outside the package so that `--help` need not wait for TensorFlow: importing
`tf_flexops` must load it, to register the ops and layers of saved models.
"""

import math
import os
import runpy
import sys
import time
import warnings
from pathlib import Path
from typing import Any

try:
    import click
except ImportError:
    sys.exit("error: the flexops command needs the extra [cli]: pip install 'tf_flexops[cli]'")

_STARTED = time.monotonic()
_VERSION = runpy.run_path(str(Path(__file__).parent / "tf_flexops" / "_version.py"))["__version__"]
_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _commands() -> Any:
    from tf_flexops.cli import commands

    return commands


def _names(_context: Any, _option: Any, text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _codes(context: Any, option: Any, text: str | None) -> tuple[int, ...] | None:
    codes = _names(context, option, text)
    if codes is None:
        return None
    if not all(code.isdecimal() and int(code) < 2**31 for code in codes):
        raise click.BadParameter(f"expected whole numbers from 0 up, as in 2,5,6, got {text!r}")
    return tuple(sorted(set(map(int, codes))))


def _duration(_context: Any, _option: Any, minutes: float) -> float:
    if not 0 < minutes < math.inf:
        raise click.BadParameter(f"expected a finite number above 0, got {minutes}")
    return minutes


class _Train(click.Command):
    """Lets `--validate` take every file that follows it, as a shell's wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        option = ""
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option == "--validate" and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


def _minutes(default: float) -> Any:
    return click.option(
        "--minutes", default=default, callback=_duration, metavar="M", help="The time to take."
    )


_model = click.argument("model", type=_INPUT, metavar="MODEL.keras")
_files = click.argument("files", type=_INPUT, nargs=-1, required=True, metavar="FILE...")
_label = click.option(
    "--label", default="classification", metavar="NAME", help="The attribute with the true classes."
)
_tile_points = click.option(
    "--tile-points",
    type=click.IntRange(min=1),
    default=1_000_000,
    metavar="N",
    help="The most points to label in one pass, not counting the tiles' overlap.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(_VERSION, prog_name="flexops")
def flexops() -> None:
    """Trains a network on labelled point clouds (LAS, LAZ, PLY, PCD), and labels others."""


@flexops.command()
@click.option("--out", type=_FOLDER, default="out/demo", help="The folder for the results.")
@_minutes(0.7)
def demo(out: Path, minutes: float) -> None:
    """Train, predict and draw on a generated scene."""
    _commands().demo(out, _STARTED + 60 * minutes)


@flexops.command(cls=_Train)
@_files
@click.option("--out", type=_OUTPUT, required=True, metavar="MODEL.keras", help="The model's file.")
@click.option(
    "--classes",
    callback=_codes,
    metavar="1,2,3",
    help="The codes to learn. By default, all that occur, except LAS's 0 (never classified).",
)
@click.option(
    "--attributes",
    callback=_names,
    metavar="NAMES",
    help="The inputs besides positions. By default, whichever of intensity, return numbers and "
    "colours every file has.",
)
@_label
@click.option(
    "--validate",
    type=_INPUT,
    multiple=True,
    metavar="FILE...",
    help="Files that choose the best model. By default, patches of the training files do.",
)
@_minutes(10.0)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="Train for this many steps and not by the clock, which makes a run repeatable.",
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="S")
def train(minutes: float, **arguments: Any) -> None:
    """Train a model on classified files. Ctrl-C keeps the best so far."""
    _commands().train(deadline=_STARTED + 60 * minutes, **arguments)


@flexops.command()
@_model
@click.argument("file", type=_INPUT)
@click.option("--out", type=_OUTPUT, required=True, help="FILE, with the new classification.")
@click.option("--plot", type=_OUTPUT, metavar="PNG", help="A picture of the result.")
@_tile_points
def predict(**arguments: Any) -> None:
    """Classify every point of a file."""
    _commands().predict(**arguments)


@flexops.command()
@_model
@_files
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
@_label
@_tile_points
def evaluate(**arguments: Any) -> None:
    """Score a model on classified files."""
    _commands().evaluate(**arguments)


@flexops.command()
@_model
@click.argument("folder", type=_FOLDER, metavar="DIR")
def export(**arguments: Any) -> None:
    """Write a model as a TensorFlow SavedModel."""
    _commands().export(**arguments)


@flexops.command()
def info() -> None:
    """Show versions, devices and how the ops were built."""
    _commands().info()


def _say(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def run() -> int:
    """Runs the command, and returns its exit code."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    warnings.showwarning = lambda message, *_, **__: _say("warning", message)
    try:
        return flexops.main(prog_name="flexops", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        _say("error", error.format_message())
        return error.exit_code
    except click.Abort:
        return 130
    except (ValueError, OSError, ImportError) as error:
        _say("error", error)
        return 1


if __name__ == "__main__":
    sys.exit(run())

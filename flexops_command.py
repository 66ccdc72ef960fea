"""The arguments of the `flexops` command. Its work is in `tf_flexops.cli`.

This stands outside the package so that `--help` need not wait for TensorFlow: importing
`tf_flexops` must load it, to register the ops and layers of saved models.
"""

import contextlib
import math
import os
import re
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
_PACKAGE = Path(__file__).parent / "tf_flexops"
_VERSION = runpy.run_path(str(_PACKAGE / "_version.py"))["__version__"]
_BUILTIN = "builtin"
_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_INPUTS = click.Path(exists=True, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _commands() -> Any:
    if "tensorflow" not in sys.modules:  # or else this is another program's process
        runpy.run_path(str(_PACKAGE / "cli" / "_start.py"))["start"]()
    from tf_flexops.cli import commands

    return commands


def _names(_context: Any, _option: Any, text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _column_names(_context: Any, _option: Any, text: str | None) -> list[str] | None:
    """A name that is empty or repeated stays, since leaving it out would shift the others."""
    return None if text is None else [name.strip() for name in text.split(",")]


def _codes(context: Any, option: Any, text: str | None) -> tuple[int, ...] | None:
    codes = _names(context, option, text)
    if codes is None:
        return None
    if not all(code.isdecimal() and int(code) < 2**31 for code in codes):
        raise click.BadParameter(f"expected whole numbers from 0 up, as in 2,5,6, got {text!r}")
    return tuple(sorted(set(map(int, codes))))


def _renaming(context: Any, option: Any, text: str | None) -> dict[int, tuple[int, ...]]:
    renaming: dict[int, tuple[int, ...]] = {}
    for pair in _names(context, option, text) or ():
        if not (match := re.fullmatch(r"(\d+) *: *(\d+(\+\d+)*)", pair)):
            raise click.BadParameter(f"expected pairs of codes, as in 3:1,4:1, got {pair!r}")
        if int(match[1]) in renaming:
            raise click.BadParameter(f"class {match[1]} is renamed twice")
        renaming[int(match[1])] = tuple(map(int, match[2].split("+")))
    return renaming


def _duration(_context: Any, _option: Any, minutes: float | None) -> float | None:
    if minutes is not None and not 0 < minutes < math.inf:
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


def _minutes(default: float | None, text: str) -> Any:
    return click.option(
        "--minutes", type=float, default=default, callback=_duration, metavar="M", help=text
    )


def _model_and_files(words: tuple[str, ...]) -> tuple[Path | None, list[Path]]:
    """A first word that ends in .keras is the model."""
    has_model = words[0].endswith(".keras") or words[0] == _BUILTIN
    if has_model and len(words) == 1:
        raise click.UsageError(f"Missing argument 'FILE' after the model {words[0]}.")
    files = [_INPUTS.convert(word, None, None) for word in words[has_model:]]
    return _model(None, None, words[0]) if has_model else None, files


def _model(_context: Any, _option: Any, word: str | None) -> Any:
    return word if word in (None, _BUILTIN) else _INPUT.convert(word, None, None)


def _map(text: str) -> Any:
    return click.option("--map", callback=_renaming, metavar="OLD:NEW,...", help=text)


_label = click.option(
    "--label", default="classification", metavar="NAME", help="The attribute with the true classes."
)
_units = click.option(
    "--units",
    metavar="UNITS",
    help="metre, foot, us-foot or degree, or two as in metre,foot for other units in z. By "
    "default, those of each file's coordinate system, or else metres.",
)
_columns = click.option(
    "--columns",
    callback=_column_names,
    metavar="x,y,z,NAME,...",
    help="The names of a text table's columns, in place of those in its header.",
)
_tile_points = click.option(
    "--tile-points",
    type=click.IntRange(min=1),
    default=1_000_000,
    metavar="N",
    help="The most points to label in one pass, not counting the tiles' overlap.",
)


def _survey_options(command: Any) -> Any:
    options = [
        click.option(
            "--separate", is_flag=True, help="Label each file without looking at those around it."
        ),
        click.option(
            "--workers",
            type=click.IntRange(min=1),
            metavar="N",
            help="Share the files among this many processes on this machine.",
        ),
        click.option(
            "--scheduler", metavar="ADDRESS", help="Share the files among a Dask cluster's workers."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(_VERSION, prog_name="flexops")
def flexops() -> None:
    """Classifies point clouds, with the built-in model or with your own.

    An INPUT is a LAS, LAZ, PLY, PCD, E57, NumPy, KITTI or text file, or a folder of them.
    """


@flexops.command()
@click.option("--out", type=_FOLDER, default="out/demo", help="The folder for the results.")
@_minutes(None, "Train a new model for this long, and show it in place of the built-in one.")
def demo(out: Path, minutes: float | None) -> None:
    """Classify, score and draw a generated scene."""
    _commands().demo(out, minutes and _STARTED + 60 * minutes)


@flexops.command(cls=_Train)
@click.argument("files", type=_INPUTS, nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", type=_OUTPUT, required=True, metavar="MODEL.keras", help="The model's file.")
@click.option(
    "--init", callback=_model, metavar="MODEL.keras|builtin", help="A model to fine-tune."
)
@click.option(
    "--classes",
    callback=_codes,
    metavar="1,2,3",
    help="The codes to learn. By default, all that occur, except LAS's 0 (never classified).",
)
@_map("Renames the true classes. With 1:1+5, class 1 may stand for either.")
@click.option(
    "--attributes",
    callback=_names,
    metavar="NAMES",
    help="The inputs besides positions. By default, whichever of intensity, return numbers and "
    "colours every file has.",
)
@_label
@_units
@_columns
@click.option(
    "--validate",
    type=_INPUTS,
    multiple=True,
    metavar="INPUT...",
    help="Files to report the score on. By default, patches of the training files.",
)
@_minutes(10.0, "The time to take.")
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="Train for this many steps and not by the clock, which makes a run repeatable.",
)
@click.option("--resume", is_flag=True, help="Go on from the checkpoint of a run that was stopped.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="S")
@click.option(
    "--voxel-size",
    type=float,
    metavar="METRES",
    help="The edge of the finest voxels. By default it follows the points' spacing.",
)
@click.option(
    "--generated",
    default=0.125,
    metavar="SHARE",
    help="The share of generated scenes, which are used for airborne scans in which 2 is ground.",
)
@click.option(
    "--distorted",
    default=0.4,
    metavar="SHARE",
    help="The share of real crops that are bent, roughened and given noise.",
)
@click.option("--mark-noise", is_flag=True, help="Make the model give noise the classes 7 and 18.")
@click.option("--log-dir", type=_FOLDER, metavar="FOLDER", help="Write logs for TensorBoard.")
def train(minutes: float, **arguments: Any) -> None:
    """Train a model on classified files. Ctrl-C keeps the model so far."""
    _commands().train(deadline=_STARTED + 60 * minutes, **arguments)


@flexops.command()
@click.argument("words", nargs=-1, required=True, metavar="[MODEL.keras] INPUT...")
@click.option(
    "--out",
    type=click.Path(),
    required=True,
    metavar="FILE|FOLDER",
    help="The classified copy of one file, or a folder for those of several.",
)
@click.option("--overwrite", is_flag=True, help="Redo the results that are in the folder already.")
@click.option("--plot", type=_OUTPUT, metavar="PNG", help="A picture of one file's result.")
@click.option("--keep", callback=_codes, metavar="9,17", help="Classes to leave as they are.")
@click.option("--confidence", is_flag=True, help="Add the attribute confidence, from 0 to 1.")
@_units
@_columns
@_tile_points
@_survey_options
def predict(words: tuple[str, ...], keep: tuple[int, ...] | None, **arguments: Any) -> None:
    """Classify every point of files and folders. Without a model, the built-in one does."""
    model, files = _model_and_files(words)
    _commands().predict(model, files, keep=keep or (), **arguments)


@flexops.command()
@click.argument("words", nargs=-1, required=True, metavar="[MODEL.keras] INPUT...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
@click.option("--plot", type=_OUTPUT, metavar="PNG", help="Draw truth, prediction and errors.")
@_map("Renames the true and the predicted classes.")
@_label
@_units
@_columns
@_tile_points
@_survey_options
def evaluate(words: tuple[str, ...], **arguments: Any) -> None:
    """Score a model on classified files. Without a model, the built-in one is scored."""
    model, files = _model_and_files(words)
    _commands().evaluate(model, files, **arguments)


@flexops.command()
@click.argument("model", callback=_model, metavar="MODEL.keras|builtin")
@click.argument("folder", type=_FOLDER, metavar="DIR")
def export(**arguments: Any) -> None:
    """Write a model as a TensorFlow SavedModel."""
    _commands().export(**arguments)


@flexops.command()
@click.argument("sources", nargs=-1, metavar="[INPUT|MODEL.keras|builtin]...")
@_units
@_columns
def info(**arguments: Any) -> None:
    """Describe files and models or, without any, this installation."""
    _commands().info(**arguments)


def _say(kind: str, message: object) -> None:
    with contextlib.suppress(OSError):  # the work goes on when its terminal is gone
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
        for cause in getattr(error, "failures", {}).values():
            _say("error", cause)
        _say("error", getattr(error, "summary", error))
        return 1


if __name__ == "__main__":
    sys.exit(run())

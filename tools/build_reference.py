"""Builds the API reference from the docstrings, with pdoc: `make docs`."""

import argparse
import inspect
import os
import re
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pdoc

import tf_flexops as fx

# isort: split
import keras

TEMPLATES = Path(__file__).with_name("reference")


def public_path(name: str) -> str:
    return re.sub(r"^tf_flexops\b", "fx", name)


def parameters(member: Any) -> list[str]:
    """A function's or a constructor's parameters, without the types, which `Args:` explains."""
    signature = inspect.signature(member)
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    texts = [re.sub(r"=\w+\(.*\)$|=<.*>$", "=...", str(parameter)) for parameter in plain]
    kinds = [parameter.kind for parameter in plain]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        texts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return texts


def is_shown(member: pdoc.doc.Doc) -> bool:
    """A method is shown if it is not Keras's, and is documented for users, with its result."""
    if "." not in member.qualname:
        return True
    is_own = not member.name.startswith("_") and not hasattr(keras.Model, member.name)
    return is_own and member.kind == "function" and "Returns:" in member.docstring


def for_pdoc(docstring: str) -> str:
    """Lets pdoc link `fx.knn`, and see a heading above an example that is not indented."""
    docstring = docstring.replace("`fx.", "`tf_flexops.")
    return re.sub(r"(?m)^(Examples?:)\n\n(?=\S)", r"###### \1\n\n", docstring)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    pdoc.docstrings.GOOGLE_LIST_SECTIONS.append("Call arguments")
    pdoc.render.configure(
        docformat="google",
        footer_text=f"tf_flexops {fx.__version__}",
        show_source=False,
        template_directory=TEMPLATES,
    )
    pdoc.render.env.filters.update(
        public_path=public_path, parameters=parameters, is_shown=is_shown, for_pdoc=for_pdoc
    )
    pdoc.pdoc("tf_flexops", output_directory=folder)
    print(f"Wrote {folder / 'index.html'}")


if __name__ == "__main__":
    main()

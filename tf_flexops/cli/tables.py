"""Turns the results of `fx.segmentation` into text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf_flexops.segmentation.scans import class_title


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        name.ljust(first) + "".join(c.rjust(w + 2) for c, w in zip(cells, widths, strict=True))
        for name, *cells in rows
    ]


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def scores(report: Mapping[str, Any], is_asprs: bool) -> str:
    codes, has_noise = list(map(str, report["classes"])), any(report["called_noise"])
    rows = [["true class", "IoU", "precision", "recall", *(f"as {c}" for c in codes)]]
    rows[0] += ["as noise"] * has_noise
    for code, counts, noise in zip(codes, report["confusion"], report["called_noise"], strict=True):
        shares = (_score(report[key][code]) for key in ("iou", "precision", "recall"))
        counted = (f"{count:,}" for count in counts + [noise] * has_noise)
        rows.append([class_title(int(code), is_asprs), *shares, *counted])
    files = [["file", "points", "accuracy", "mean IoU", *(f"IoU {code}" for code in codes)]]
    for file in report["files"]:
        values = file["accuracy"], file["mean_iou"], *file["iou"].values()
        files.append([file["file"], f"{file['scored_points']:,}", *map(_score, values)])
    summary = (
        f"Mean IoU {report['mean_iou']:.3f} and accuracy {report['accuracy']:.3f} on "
        f"{report['scored_points']:,} points. Left out, since they are withheld or have no class "
        f"that the model knows: {report['left_out_points']:,}."
    )
    return "\n".join([*_table(rows), "", *_table(files), "", summary])


def fields(rows: Mapping[str, object]) -> str:
    return "\n".join(
        f"{name + ':':17}" + str(value).replace("\n", "\n" + " " * 17)
        for name, value in rows.items()
    )


def description(name: str, facts: Mapping[str, Any]) -> str:
    rows = _model_rows(facts) if facts["kind"] == "model" else _cloud_rows(facts)
    return fields({"Model" if facts["kind"] == "model" else "File": name, **dict(rows)})


def _cloud_rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    lacking = facts["points_without_position"]
    yield "Points", f"{facts['points']:,}" + f", {lacking:,} with no position" * bool(lacking)
    if facts["bounds"]:
        spans = zip("xyz", *facts["bounds"], strict=True)
        yield "Bounds", ", ".join(f"{axis} {low:.10g} to {high:.10g}" for axis, low, high in spans)
    if facts["density"]:
        yield "Density", f"{float(format(facts['density'], '.3g')):,g} points/m²"
    yield "Units", f"{facts['units']} ({facts['units_origin']})"
    constant = facts["constant_attributes"]
    yield "Attributes", ", ".join(a for a in facts["attributes"] if a not in constant) or "none"
    if constant:
        yield "Constant", ", ".join(constant)
    counts = [
        [class_title(code, facts["is_las"]), f"{count:,}", f"{count / facts['points']:.1%}"]
        for code, count in facts["classes"].items()
    ]
    yield "Classes", "\n".join(_table(counts)) if counts else "none"


def _model_rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    training, attributes = facts["training"], ", ".join(facts["attributes"])
    titles = [class_title(code, training.get("is_las", False)) for code in facts["classes"]]
    if "class_points" in training:
        counts = (f"{count:,} points" for count in training["class_points"])
        titles = _table(list(zip(titles, counts, strict=True)))
    yield "Classes", "\n".join(titles + ["7 and 18 for noise"] * facts["marks_noise"])
    needs = "Needs" if facts["needs_attributes"] else "Uses, if there"
    yield needs, attributes or "no attributes"
    if facts["units"]:
        yield (
            "Units",
            f"files are converted; called directly or exported, it takes {facts['units']}",
        )
    else:
        yield "Units", "unknown, so files must have those that it was trained in"
    voxels = f", voxels of {facts['voxel_size']:.3g} m" if facts["voxel_size"] else ""
    yield "Network", f"{facts['network']}, {facts['weights']:,} weights{voxels}"
    if "steps" in training:
        densities = dict.fromkeys(f"{spacing**-2:.3g}" for spacing in training["spacing"][::-1])
        scenes = f", with {training['generated']:.0%} generated scenes" * bool(
            training["generated"]
        )
        yield (
            "Trained on",
            (
                f"{training['points']:,} points of {training['inputs']} inputs, "
                f"at {' to '.join(densities)} points/m²{scenes}"
            ),
        )
        start = "another model" if training["fine_tuned"] else "scratch"
        yield (
            "Training",
            (
                f"{training['steps']:,} steps from {start}, by version {training['version']}; "
                f"validation IoU {training['validation_iou']:.3f}"
            ),
        )

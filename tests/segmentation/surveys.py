"""A cloud cut into the files of a survey."""

import numpy as np

import tf_flexops as fx


def part(cloud, rows):
    attributes = {name: values[rows] for name, values in cloud.attributes.items()}
    return fx.io.PointCloud(cloud.positions[rows], attributes, cloud.source)


def cut(cloud, folder, side, suffixes=(".laz",)):
    """Writes side × side files. Returns each one's rows by name, and who is 1 m from a cut."""
    folder.mkdir(exist_ok=True)
    plan = cloud.positions[:, :2]
    size = np.ptp(plan, axis=0) * (1 + 1e-9) / side
    cells = ((plan - plan.min(0)) // size).astype(int) @ [side, 1]
    rows = {
        f"tile{cell:02}{suffixes[cell % len(suffixes)]}": np.flatnonzero(cells == cell)
        for cell in range(side**2)
    }
    for name, chosen in rows.items():
        fx.io.write(folder / name, part(cloud, chosen))
    cuts = plan.min(0) + size * np.arange(1, side)[:, np.newaxis]
    return rows, np.abs(plan[:, np.newaxis] - cuts).min(axis=(1, 2)) < 1


def gathered(folder, rows, attribute="classification"):
    """The results' values, in the order of the uncut cloud."""
    values = [fx.io.read(folder / name).attributes[attribute] for name in rows]
    return np.concatenate(values)[np.argsort(np.concatenate(list(rows.values())))]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}

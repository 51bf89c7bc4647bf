"""Add noise to a mesh, take it out again by Laplacian smoothing, and plot it shaded by its normals.

A vertex normal is a sum over the faces around the vertex, and a smoothing step is a mean over its
neighbours. Each is one fused call, and the neighbours are prepared once for all the steps.

Needs Matplotlib.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import indexkit as ik

try:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
except ImportError:
    sys.exit("This example needs Matplotlib: pip install matplotlib")

# Taubin's pair of steps: towards the neighbours' mean, then back out, so the mesh does not shrink.
STEP_SIZES = 0.5, -0.53
# The view, in degrees about the vertical y axis and then downwards, and the light as seen in it.
TURN, TILT = 130, 15
LIGHT = np.array([-0.4, 0.5, 0.77])
COLOUR = np.array([0.55, 0.75, 0.95])


def read_obj(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of a Wavefront OBJ file. A polygon becomes a fan."""
    try:
        # Only names and comments can hold anything but ASCII, and neither is used.
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    vertices: list[list[float]] = []
    faces: list[tuple[int, list[int]]] = []
    continued = ""
    for number, line in enumerate(lines, 1):
        line, continued = continued + line.partition("#")[0].rstrip(), ""
        if line.endswith("\\"):
            continued = line[:-1] + " "
            continue
        kind, *fields = line.split() or [""]
        try:
            if kind == "v":
                x, y, z = map(float, fields[:3])
                vertices.append(np.asarray_chkfinite([x, y, z]).tolist())
            elif kind == "f":
                first, second, third, *rest = [int(field.split("/")[0]) for field in fields]
                # Negative numbers count back from the latest vertex.
                corners = first, second, third, *rest
                faces.append((number, [k + len(vertices) if k < 0 else k - 1 for k in corners]))
        except ValueError:
            needs = "three finite numbers" if kind == "v" else "three or more vertex numbers"
            raise ValueError(f"line {number} needs {needs}, but is {line!r}") from None
    if not faces:
        raise ValueError("it holds no faces; is it a Wavefront OBJ file, in ASCII or UTF-8?")
    for number, face in faces:
        if min(face) < 0 or max(face) >= len(vertices):
            raise ValueError(f"line {number} names a vertex outside 1 to {len(vertices)}")
    fans = [(face[0], *face[k : k + 2]) for _, face in faces for k in range(1, len(face) - 1)]
    return np.array(vertices), np.array(fans)


def torus(around: int = 72, across: int = 32) -> tuple[np.ndarray, np.ndarray]:
    u, v = np.mgrid[:around, :across].reshape(2, -1)
    long, short = 2 * np.pi * u / around, 2 * np.pi * v / across
    radius = 1 + 0.45 * np.cos(short)
    vertices = np.stack([radius * np.cos(long), radius * np.sin(long), 0.45 * np.sin(short)], 1)
    steps = (0, 0), (1, 0), (1, 1), (0, 1)
    a, b, c, d = [(u + du) % around * across + (v + dv) % across for du, dv in steps]
    return vertices, np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)])


def vertex_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Each face counts by its area. A vertex with no face gets zero."""
    a, b, c = ik.getitem(vertices, triangles.T)
    face_of_corner = np.arange(triangles.size) // 3
    sums = ik.segment_reduce(
        np.cross(b - a, c - a), triangles.ravel(), len(vertices), gather=face_of_corner
    )
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(lengths > 0, lengths, 1)


def edges_of(triangles: np.ndarray) -> np.ndarray:
    """Each pair of neighbours, once in each direction."""
    pairs = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    return np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)


def smooth(vertices: np.ndarray, edges: np.ndarray, rounds: int) -> np.ndarray:
    centres, neighbours = [ik.prepare(vertices.shape, ends) for ends in edges.T]
    for step in STEP_SIZES * rounds:
        means = ik.segment_reduce(vertices, centres, op="mean", gather=neighbours)
        # A vertex with no neighbours has a mean of NaN, and stays where it is.
        vertices = vertices + step * np.nan_to_num(means - vertices)
    return vertices


def plot(meshes: dict[str, np.ndarray], triangles: np.ndarray) -> Figure:
    turn, tilt = np.radians([TURN, TILT])
    right = np.array([np.cos(turn), 0, -np.sin(turn)])
    towards = np.array([np.sin(turn) * np.cos(tilt), np.sin(tilt), np.cos(turn) * np.cos(tilt)])
    view = np.stack([right, np.cross(towards, right), towards], axis=1)
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    panels = figure.subplots(1, len(meshes), sharex=True, sharey=True)
    for panel, (title, vertices) in zip(panels, meshes.items(), strict=True):
        corners = ik.getitem(vertices @ view, triangles)
        lit = np.abs(vertex_normals(vertices, triangles) @ view @ LIGHT)
        colours = np.outer(0.2 + 0.8 * ik.getitem(lit, triangles).mean(axis=1), COLOUR)
        far_first = corners[..., 2].mean(axis=1).argsort()
        panel.add_collection(
            PolyCollection(corners[far_first, :, :2], color=colours[far_first], linewidths=0.3)
        )
        panel.set(title=title, aspect="equal")
        panel.autoscale_view()
        panel.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("obj", nargs="?", type=Path, help="a Wavefront OBJ file (default: a torus)")
    parser.add_argument(
        "--noise", type=float, default=0.2, help="in median edge lengths (default: %(default)s)"
    )
    parser.add_argument(
        "--rounds", type=int, default=10, help="of smoothing (default: %(default)s)"
    )
    parser.add_argument(
        "--plot", type=Path, default="mesh_smoothing.png", help="(default: %(default)s)"
    )
    options = parser.parse_args()
    if options.rounds < 0 or not 0 <= options.noise < np.inf:
        parser.error("--rounds and --noise must be finite and not negative")
    try:
        vertices, triangles = read_obj(options.obj) if options.obj else torus()
    except ValueError as error:
        sys.exit(f"error: {options.obj}: {error}")

    edges, normals = edges_of(triangles), vertex_normals(vertices, triangles)
    has_normal = normals.any(axis=1)
    if not has_normal.any():
        sys.exit(f"error: {options.obj}: its faces enclose no area")
    print(f"{len(vertices):,} vertices and {len(triangles):,} triangles")
    ends = ik.getitem(vertices, edges.T)
    spread = options.noise * np.median(np.linalg.norm(ends[0] - ends[1], axis=1))
    noisy = vertices + normals * np.random.default_rng(0).normal(0, spread, (len(vertices), 1))
    meshes = {
        "original": vertices,
        "noisy": noisy,
        "smoothed": smooth(noisy, edges, options.rounds),
    }
    for name in "noisy", "smoothed":
        cosines = (normals * vertex_normals(meshes[name], triangles)).sum(axis=1)[has_normal]
        angle = np.degrees(np.arccos(cosines.clip(-1, 1))).mean()
        print(f"{name:>8}: normals are {angle:.1f} degrees from the original's, on average")
    try:
        plot(meshes, triangles).savefig(options.plot, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot save the plot: {error}")
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()

"""`iadgpu segment` and `iadgpu demo`: ground, objects, and the files that describe them."""

import os
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj

from iadgpu import io
from iadgpu.cli import _plot
from iadgpu.cli._context import RunSettings
from iadgpu.cli._input import InputSource
from iadgpu.cli._scan import Scan, extract_scan, release_mapped_pages, update_classification
from iadgpu.cli._scene import generate_scene, write_scene
from iadgpu.cli._survey import scatter_rows
from iadgpu.io._atomic import check_destination
from iadgpu.io._geojson import write_footprints
from iadgpu.io._table.csv_writer import write_table
from iadgpu.pointcloud import compute_heights, describe_objects, find_ground, segment_objects
from iadgpu.pointcloud._segmentation import GROUND, NOISE

HEIGHT = "HeightAboveGround"
_NAME = "{name}"


class SegmentOptions(NamedTuple):
    """The options of the same names."""

    trees: bool = False
    ground: str = "auto"
    classify: bool = False
    min_points: int = 10
    radius: float | None = None
    units: str | None = None


class SegmentPaths(NamedTuple):
    """The output files of one input, by the names of their options."""

    output: Path | None
    objects: Path | None
    plot: Path | None

    def resolve_for_file(self, file: Path) -> "SegmentPaths":
        """Return the paths for the input `file`: in a directory, or with {name} replaced."""
        paths = []
        for path, suffix in zip(self, (file.suffix, ".csv", ".png"), strict=True):
            if path is not None and path.is_dir():
                path = path / (_NAME + suffix)
            paths.append(path and Path(str(path).replace(_NAME, file.stem)))
        return SegmentPaths(*paths)


def segment_files(
    run: RunSettings, sources: list[InputSource], templates: SegmentPaths, options: SegmentOptions
) -> None:
    """Segment each file on its own. Every path is checked before any work."""
    if options.classify and not templates.output:
        raise ValueError("--classify needs --output")
    paths = [templates.resolve_for_file(source.file) for source in sources]
    _check_paths([source.file for source in sources], paths)
    run.print_summary(Device=run.device)
    for source, outputs in zip(sources, paths, strict=True):
        _segment_file(run, source.read(), outputs, options)


def segment_scene(run: RunSettings, point_count: int, plot: Path, scan_path: Path | None) -> None:
    """Segment a generated scan, which is also written to `scan_path` if that is given."""
    _plot.check_path(plot, None)
    if scan_path:
        check_destination(scan_path)
        if scan_path.suffix.lower() not in (".las", ".laz"):
            raise io.FileError(scan_path, "--save-scan takes a name that ends in .las or .laz")
    X, _ = generate_scene(point_count, run.seed)
    run.print_summary(
        Device=run.device, Input="a generated raw scan of a village", Points=f"{len(X):,}"
    )
    if scan_path:
        write_scene(scan_path, X)
        run.print_summary(Scan=str(scan_path))
    labels, _ = _label_scan(run, Scan(X, None, np.ones(3), None, None, None, {}), SegmentOptions())
    _plot.save_scan(plot, X, labels)
    run.print_summary(Picture=str(plot))


def _check_paths(files: list[Path], paths: list[SegmentPaths]) -> None:
    inputs = {os.path.realpath(file) for file in files}
    owners: dict[str, str] = {}
    for file, outputs in zip(files, paths, strict=True):
        if not file.exists():
            raise io.FileError(file, "No such file or directory")
        for option, path in outputs._asdict().items():
            if path is None:
                continue
            if (target := os.path.realpath(path)) in inputs:
                raise io.FileError(path, "this is an input file, which is never overwritten")
            if target in owners:
                hint = f"; use {_NAME} in the name, or a directory" * (len(files) > 1)
                cause = f"{owners[target]} and --{option} of {file} name the same file{hint}"
                raise io.FileError(path, cause)
            owners[target] = f"--{option} of {file}"
            check_destination(path, source=file)
        if outputs.objects and outputs.objects.suffix.lower() not in (".csv", ".geojson"):
            raise io.FileError(outputs.objects, "--objects takes a .csv or .geojson file")
        if outputs.plot:
            _plot.check_path(outputs.plot, file)


def _segment_file(
    run: RunSettings, cloud: io.Cloud, paths: SegmentPaths, options: SegmentOptions
) -> None:
    if paths.output:
        io.check_output(cloud, paths.output, {io.LABEL: np.int32, HEIGHT: np.float32})
    scan = extract_scan(cloud, options.ground, options.units)
    run.print_summary(**scan.lines)
    labels, heights = _label_scan(run, scan, options)
    if paths.output:
        known_heights = np.full(len(labels), np.nan, np.float32) if heights is None else heights
        columns = {io.LABEL: labels, HEIGHT: known_heights}
        columns = {name: scatter_rows(a, scan.rows, len(cloud)) for name, a in columns.items()}
        if options.classify:
            columns |= update_classification(cloud, scan, labels == GROUND)
        io.write(cloud, columns, paths.output)
        release_mapped_pages(cloud)
        run.print_summary(Output=f"{paths.output} (with {io.LABEL} and {HEIGHT})")
    if paths.objects:
        _write_objects(paths.objects, scan, labels, heights)
        run.print_summary(Table=str(paths.objects))
    if paths.plot:
        _plot.save_scan(paths.plot, scan.X, labels)
        run.print_summary(Picture=str(paths.plot))
    if not any(paths):
        run.print_summary(Output="none; -o FILE saves the labels")


def _label_scan(
    run: RunSettings, scan: Scan, options: SegmentOptions
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the labels, and the float32 heights or None if there is no ground."""
    start = time.perf_counter()
    labels = np.full(len(scan.X), NOISE, np.int32)
    rows = slice(None) if scan.noise is None else ~scan.noise
    if scan.noise is None or not scan.noise.all():
        X, ground = scan.X[rows], None if scan.ground is None else scan.ground[rows]
        labels[rows] = segment_objects(
            X,
            objects="trees" if options.trees else "any",
            ground=find_ground(X, assume_ground=True) if options.ground == "lowest" else ground,
            min_points=options.min_points,
            radius=options.radius,
        )
        del X, ground
    is_ground, heights = labels == GROUND, None
    if is_ground.any():
        heights = compute_heights(scan.X, ground=is_ground).astype(np.float32)
    origin = "detected" if scan.ground is None else "from the file's classes"
    is_undetected = scan.ground is None and options.ground != "lowest"
    absence = "none detected; --ground lowest takes the lowest surface" if is_undetected else "none"
    run.print_summary(
        Ground=f"{is_ground.sum():,} points, {origin}" if is_ground.any() else absence,
        Objects=f"{max(labels.max() + 1, 0):,}, and {(labels == NOISE).sum():,} points of noise",
        Time=f"{time.perf_counter() - start:.2f} s",
    )
    return labels, heights


def _write_objects(path: Path, scan: Scan, labels: np.ndarray, heights: np.ndarray | None) -> None:
    """Positions are in the file's coordinates, and sizes in metres."""
    table = describe_objects(scan.X, labels, heights=heights)
    columns = table.columns()
    columns = {io.LABEL: columns.pop("label")} | columns
    for axis, unit in zip("xyz", scan.units, strict=True):
        columns |= {name: a / unit for name, a in columns.items() if name.endswith(f"_{axis}")}
    if path.suffix.lower() == ".csv":
        return write_table(path, columns)
    if scan.crs is None:
        cause = "the input states no projected CRS, so positions are not longitude and latitude"
        warnings.warn(f"{path}: {cause}", stacklevel=2)
        return write_footprints(path, [hull / scan.units[:2] for hull in table.footprints], columns)
    project = pyproj.Transformer.from_crs(scan.crs.to_2d(), "OGC:CRS84", always_xy=True).transform
    unit = scan.crs.axis_info[0].unit_conversion_factor
    hulls = [np.column_stack(project(*(hull / unit).T)) for hull in table.footprints]
    if not all(np.isfinite(hull).all() for hull in hulls):
        raise io.FileError(path, f"the points lie outside the area of their CRS, {scan.crs.name}")
    write_footprints(path, hulls, columns)

"""The commands and their options. Heavy imports are deferred, so that --help is fast."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import iadgpu
from iadgpu.cli._methods import METHODS, PREDICTORS, SUPERVISED_METHODS, Method, select_options
from iadgpu.cli._options import (
    CLUSTER_OPTIONS,
    COLUMN_OPTIONS,
    READ_OPTIONS,
    RUN_OPTIONS,
    SUPERVISED_OPTIONS,
    add_options,
    parse_ranges,
    parse_values,
)

app = typer.Typer(
    help=iadgpu.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

MethodName = StrEnum("MethodName", {name: name for name in METHODS})  # type: ignore[misc]
ModelName = StrEnum("ModelName", {name: name for name in (*SUPERVISED_METHODS, *PREDICTORS)})  # type: ignore[misc]
_KMEANS = MethodName("kmeans")
GroundSource = StrEnum("GroundSource", ["auto", "detect", "lowest", "none"])
UnitName = StrEnum("UnitName", ["m", "ft", "us-ft", "cm", "mm"])

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="Points (.npy, .npz, .las, .laz, .ply, .pcd, .pts, .bin, .xyz) or a table (.csv, "
        ".tsv, .xlsx, .xlsm, .xls, .ods, .parquet).",
    ),
]
_OUTPUT = "Write the input's rows with the result added; a .npy file takes the result alone."
Output = Annotated[Path | None, Option("--output", "-o", help=_OUTPUT)]
_PLOT = "Draw the clusters to this file (.png, .svg, .pdf, ...)."


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"iadgpu {iadgpu.__version__}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
@add_options(READ_OPTIONS, RUN_OPTIONS)
def segment(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Scans with x, y and z, in any point format.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write the input with ClusterID and HeightAboveGround."),
    ] = None,
    objects: Annotated[
        Path | None, Option(help="Write one row for each object to this .csv or .geojson file.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw a top view and an oblique one.")] = None,
    trees: Annotated[bool, Option("--trees", help="Separate touching tree crowns.")] = False,
    ground: Annotated[
        GroundSource,
        Option(
            help="auto uses class 2 if the file has it, and otherwise detects the ground or its "
            "absence; lowest takes the lowest surface in any case."
        ),
    ] = GroundSource.auto,
    classify: Annotated[
        bool, Option("--classify", help="Set the classification of the ground to 2.")
    ] = False,
    min_points: Annotated[int, Option(min=1, metavar="N", help="Smaller objects are noise.")] = 10,
    radius: Annotated[
        float | None,
        Option(
            metavar="METRES",
            help="The largest gap in an object, or the smallest distance between tree tops. "
            "[default: from the point spacing]",
        ),
    ] = None,
    units: Annotated[
        UnitName | None, Option(help="The unit of x, y and z. [default: from the CRS, or m]")
    ] = None,
    **values: Any,
) -> None:
    """Find the ground and the objects in raw LiDAR scans.

    ClusterID is -2 for ground, -1 for noise, and from 0 for objects. With several files, each
    output is a directory, or a path in which {name} stands for the input's name.

    \b
    iadgpu segment scan.laz -o out.laz --objects objects.csv --plot scan.png
    iadgpu segment forest.laz --trees --objects trees.geojson
    iadgpu segment north.laz south.laz -o {name}-objects.laz
    """
    with _report_errors():
        if radius is not None and not 0 < radius < math.inf:
            raise ValueError(f"--radius takes a length above 0, got {radius:g}")

        from iadgpu.cli._commands.segment import SegmentOptions, SegmentPaths, segment_files
        from iadgpu.cli._context import start_run
        from iadgpu.cli._input import InputSource

        options = SegmentOptions(trees, ground, classify, min_points, radius, units)
        with start_run(values := parse_values(values)) as run:
            sources = [InputSource.from_options(file, values) for file in files]
            segment_files(run, sources, SegmentPaths(output, objects, plot), options)


@app.command()
@add_options(CLUSTER_OPTIONS, COLUMN_OPTIONS, READ_OPTIONS, RUN_OPTIONS)
def cluster(
    context: typer.Context,
    file: File,
    output: Output = None,
    method: Annotated[
        MethodName, Option("--method", "-m", metavar="NAME", help=", ".join(METHODS))
    ] = _KMEANS,
    transpose: Annotated[
        bool, Option("--transpose", help="Cluster the columns, not the rows.")
    ] = False,
    classes: Annotated[
        str | None,
        Option(metavar="LIST", help="Cluster only these classes, as in 1,3-5. The rest get -2."),
    ] = None,
    skip_classes: Annotated[
        str | None, Option(metavar="LIST", help="Leave these classes out, such as 2 for ground.")
    ] = None,
    class_field: Annotated[
        str | None, Option(help="The field that holds the classes. [default: classification]")
    ] = None,
    voxel: Annotated[
        float | None,
        Option(metavar="SIZE", help="Cluster one centroid per cube, and label all its points."),
    ] = None,
    objects: Annotated[
        Path | None, Option(help="Write each cluster's count, centroid and box to this .csv file.")
    ] = None,
    schedule: Annotated[
        Path | None, Option(help="agglomerative, diana: write the merges to this .csv file.")
    ] = None,
    plot: Annotated[Path | None, Option(help=_PLOT)] = None,
    **values: Any,
) -> None:
    """Cluster the points of a file, or the rows of a table.

    \b
    iadgpu cluster scan.laz --method kmeans -k 8 -o clustered.laz
    iadgpu cluster scan.ply --method clump --radius 0.5 -o labels.npy --plot clumps.png
    iadgpu cluster scan.laz --method dbscan --eps 0.5 --skip-classes 2 --objects objects.csv
    iadgpu cluster customers.xlsx --method twostep -o segments.xlsx
    iadgpu cluster scan.laz --method agglomerative --linkage ward -k 40 --voxel 0.1 -o out.laz
    """
    with _report_errors():
        values = parse_values(values)
        options = _collect_estimator_options(context, METHODS, method, values)
        included, skipped = (
            parse_ranges(classes, "--classes"),
            parse_ranges(skip_classes, "--skip-classes"),
        )
        if class_field and not (included or skipped):
            raise ValueError("--class-field needs --classes or --skip-classes")
        if voxel is not None and not 0 < voxel < math.inf:
            raise ValueError(f"--voxel takes a size above 0, got {voxel:g}")

        from iadgpu.cli._commands.cluster import ClusterJob, OutputPaths, RowOptions, cluster_file
        from iadgpu.cli._context import start_run
        from iadgpu.cli._input import InputSource
        from iadgpu.cli._survey import ClassFilter

        class_filter = (
            ClassFilter(included, skipped or [], class_field) if included or skipped else None
        )
        with start_run(values) as run:
            job, rows = (
                ClusterJob(METHODS[method], options, run, plot),
                RowOptions(class_filter, voxel, transpose),
            )
            cluster_file(
                job,
                InputSource.from_options(file, values),
                rows,
                OutputPaths(output, objects, schedule),
            )


@app.command()
@add_options(CLUSTER_OPTIONS, COLUMN_OPTIONS, READ_OPTIONS, RUN_OPTIONS)
def report(
    context: typer.Context,
    file: File,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("report.html"),
    labels: Annotated[
        Path | None, Option(help="Write the input's rows with their segment to this file.")
    ] = None,
    model: Annotated[
        Path | None, Option(help="Save a model that predicts the same segments to this file.")
    ] = None,
    method: Annotated[
        MethodName, Option("--method", "-m", metavar="NAME", help=", ".join(METHODS))
    ] = _KMEANS,
    **values: Any,
) -> None:
    """Write an HTML report on a table's clusters, their validity and their characteristics."""
    with _report_errors():
        values = parse_values(values)
        values |= {name: "auto" for name in METHODS[method].required if values[name] is None}
        options = _collect_estimator_options(context, METHODS, method, values)

        from iadgpu.cli._commands.report import ReportPaths, report_file
        from iadgpu.cli._context import start_run
        from iadgpu.cli._input import InputSource

        with start_run(values) as run:
            source, paths = (
                InputSource.from_options(file, values),
                ReportPaths(output, labels, model),
            )
            report_file(run, source, METHODS[method], options, paths)


_TRAINABLE = SUPERVISED_METHODS | PREDICTORS
_TRAINING = {"params"}.union(*(method.options for method in PREDICTORS.values()))


@app.command()
@add_options(
    SUPERVISED_OPTIONS,
    {k: v for k, v in CLUSTER_OPTIONS.items() if k in _TRAINING},
    COLUMN_OPTIONS,
    READ_OPTIONS,
    RUN_OPTIONS,
)
def train(
    context: typer.Context,
    file: File,
    output: Annotated[Path, Option("--output", "-o", help="The model's file, such as model.npz.")],
    method: Annotated[
        ModelName, Option("--method", "-m", metavar="NAME", help=", ".join(_TRAINABLE))
    ],
    target: Annotated[str | None, Option(help="The column that an SVM or a tree learns.")] = None,
    **values: Any,
) -> None:
    """Fit a model, and save it with the preparation of its columns.

    \b
    iadgpu train loans.csv --method svm --target defaulted -o model.npz
    iadgpu train customers.xlsx --method kmeans -k 5 -o segments.npz
    """
    with _report_errors():
        options = _collect_estimator_options(
            context, _TRAINABLE, method, values := parse_values(values)
        )
        if (method in SUPERVISED_METHODS) != (target is not None):
            raise ValueError(f"--method {method} {'takes no' if target else 'needs'} --target")

        from iadgpu.cli._commands.models import train_file
        from iadgpu.cli._context import start_run
        from iadgpu.cli._input import InputSource

        with start_run(values) as run:
            train_file(
                run,
                InputSource.from_options(file, values),
                _TRAINABLE[method],
                options,
                target,
                output,
            )


@app.command()
@add_options(READ_OPTIONS, RUN_OPTIONS)
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="From train, or from iadgpu.save.")],
    file: File,
    output: Output = None,
    scores: Annotated[
        bool,
        Option(
            "--scores", help="Add each class's score: an SVM's decision value, or a probability."
        ),
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability under a tree.")
    ] = False,
    **values: Any,
) -> None:
    """Apply a saved model to the rows of a file. Columns are matched by name."""
    with _report_errors():
        score_kind = "probabilities" if probabilities else "scores" if scores else None
        if score_kind and not output:
            raise ValueError(f"--{score_kind} needs -o FILE")

        from iadgpu.cli._commands.models import predict_file
        from iadgpu.cli._context import start_run
        from iadgpu.cli._input import InputSource

        with start_run(values := parse_values(values)) as run:
            predict_file(run, model, InputSource.from_options(file, values), output, score_kind)


@app.command()
@add_options(RUN_OPTIONS)
def demo(
    points: Annotated[int, Option(min=100, metavar="N", help="The scene's size.")] = 1_000_000,
    plot: Annotated[Path, Option(help=_PLOT)] = Path("iadgpu-demo.png"),
    save_scan: Annotated[
        Path | None, Option(help="Also write the raw scan to this .las or .laz file.")
    ] = None,
    **values: Any,
) -> None:
    """Find the objects in a generated raw scan of a village, and draw them."""
    with _report_errors():
        from iadgpu.cli._commands.segment import segment_scene
        from iadgpu.cli._context import start_run

        with start_run(parse_values(values)) as run:
            segment_scene(run, points, plot, save_scan)


@app.command()
def info() -> None:
    """Show the versions in use, and whether the GPU works."""
    iadgpu.show_versions()


def _collect_estimator_options(
    context: typer.Context, methods: dict[str, Method], name: str, values: dict[str, Any]
) -> dict[str, Any]:
    flags = {str(param.name): param.opts[0] for param in context.command.params}
    return select_options(methods, name, values, flags) | (values["params"] or {})


@contextmanager
def _report_errors() -> Iterator[None]:
    """Report warnings, and errors that the user can fix, without a traceback."""

    def print_message(message: object, prefix: str = "") -> None:
        typer.echo(f"iadgpu: {prefix}{' '.join(str(message).splitlines())}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *args, **kwargs: print_message(message, "warning: ")
        try:
            yield
        except ValueError as error:
            print_message(error)
            raise typer.Exit(1) from error
        except MemoryError as error:
            print_message(f"out of memory. {error}".strip())
            raise typer.Exit(1) from error

"""Inputs. Each is made where it is used, from a fixed seed, so every process sees the same rows."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def _format_shape(n: int, d: int) -> str:
    for unit, suffix in ((10**6, "M"), (10**3, "k")):
        if n % unit == 0:
            return f"{n // unit}{suffix} × {d}"
    return f"{n:,} × {d}"


@dataclass(frozen=True)
class Blobs:
    """Unit Gaussians whose centres have deviation 10 below 8 dimensions, and otherwise 1."""

    n: int
    d: int
    centers: int | None = None
    dtype: str = "float32"

    def __str__(self) -> str:
        return _format_shape(self.n, self.d) + ("" if self.dtype == "float32" else f" {self.dtype}")

    def make_rows(self, xp):
        deviation, count = (10, 1024) if self.d < 8 else (1, 64)
        count = self.centers or count
        centers = np.random.default_rng(0).normal(scale=deviation, size=(count, self.d))
        rng = xp.random.default_rng(1)
        X = rng.standard_normal((self.n, self.d), dtype=xp.float32)
        X += xp.asarray(centers, dtype=xp.float32)[rng.integers(0, count, self.n)]
        return X.astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Noise:
    """Uniform in the unit cube."""

    n: int
    d: int

    def __str__(self) -> str:
        return f"{_format_shape(self.n, self.d)} noise"

    def make_rows(self, xp):
        return xp.random.default_rng(1).random((self.n, self.d), dtype=xp.float32)


@dataclass(frozen=True)
class Classes:
    """16 unit Gaussians whose centres have deviation 2.5/√d, labelled by parity."""

    n: int
    d: int

    def __str__(self) -> str:
        return _format_shape(self.n, self.d)

    def make_rows(self, xp):
        centers = np.random.default_rng(0).normal(scale=2.5 / self.d**0.5, size=(16, self.d))
        X = xp.random.default_rng(1).standard_normal((self.n, self.d), dtype=xp.float32)
        return X + xp.asarray(centers, dtype=xp.float32)[xp.arange(self.n) % 16]

    def get_labels(self) -> np.ndarray:
        return np.arange(self.n) % 2


@dataclass(frozen=True)
class Documents:
    """Sparse float64 TF-IDF rows of 20 to 200 words each, with Zipf frequencies.

    A third of a document's words come from a vocabulary order of its own topic, one of 100.
    """

    n: int
    d: int

    def __str__(self) -> str:
        return f"{_format_shape(self.n, self.d)} TF-IDF"

    def make_rows(self, xp):
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import TfidfTransformer

        rng, cumulative = np.random.default_rng(1), np.cumsum(1 / np.arange(3, self.d + 3))
        rows = np.repeat(np.arange(self.n, dtype=np.int32), rng.integers(20, 201, self.n))
        words = np.searchsorted(cumulative, rng.random(len(rows)) * cumulative[-1])
        topic_offsets = rng.integers(0, self.d, 100)[rows % 100]
        words = (words + topic_offsets * (rng.random(len(rows)) < 1 / 3)) % self.d
        counts = csr_array((np.ones(len(rows)), (rows, words.astype(np.int32))), (self.n, self.d))
        return csr_array(TfidfTransformer().fit_transform(counts))


@dataclass(frozen=True)
class Survey:
    """An airborne scan of rolling terrain in float64 survey coordinates, 4 points per m².

    Each plot of 25 m has a roof or a tree, through whose crown a third of the pulses pass.
    """

    n: int

    def __str__(self) -> str:
        return f"{_format_shape(self.n, 3)} airborne"

    def make_rows(self, xp):
        return xp.asarray(self._generate()[0])

    def get_labels(self) -> np.ndarray:
        """Return each point's plot if it is on the roof or tree, and -1 if it is ground."""
        return self._generate()[1]

    def _generate(self) -> tuple[np.ndarray, np.ndarray]:
        rng, side = np.random.default_rng(1), max(round(self.n**0.5 / 50), 1)
        x, y = rng.uniform(0, 25 * side, (2, self.n))
        plots, u, v = (x // 25 * side + y // 25).astype(np.int32), x % 25 - 12.5, y % 25 - 12.5
        is_house = (rng.random(side * side) < 0.5)[plots]
        is_roof = is_house & (np.abs(u) < 9) & (np.abs(v) < 7)
        is_crown = ~is_house & (u * u + v * v < 81) & (rng.random(self.n) < 2 / 3)
        z = 20 * np.sin(x / 150) * np.cos(y / 190) + rng.normal(scale=0.03, size=self.n)
        z += is_roof * (9 - 0.5 * np.abs(v))
        z += is_crown * (18 - (u * u + v * v) / 8 - 2 * rng.random(self.n))
        X = np.column_stack([x + 500_000, y + 5_200_000, z + 400])
        return X, np.where(is_roof | is_crown, plots, -1)


@dataclass(frozen=True)
class Real:
    """`X` of `$IADGPU_DATA/data/<name>.npz`, as float32."""

    name: str
    suffix = ".npz"

    def __str__(self) -> str:
        return Path(self.name).name

    @property
    def path(self) -> Path:
        root = os.getenv("IADGPU_DATA") or Path(__file__).resolve().parents[2] / "shared"
        return Path(root, "data", self.name + self.suffix)

    def make_rows(self, xp):
        with np.load(self.path) as file:
            return xp.asarray(np.ascontiguousarray(file["X"], dtype=np.float32))

    def get_labels(self) -> np.ndarray:
        with np.load(self.path) as file:
            return file["y"]


@dataclass(frozen=True)
class Tiled(Real):
    """`copies` of a scan side by side along its first axis."""

    copies: int = 1

    def __str__(self) -> str:
        return f"{super().__str__()} × {self.copies}"

    def make_rows(self, xp):
        X = super().make_rows(xp)
        offset = xp.asarray([1.01, *[0] * (X.shape[1] - 1)], X.dtype) * xp.ptp(X[:, 0])
        return xp.concatenate([X + index * offset for index in range(self.copies)])


@dataclass(frozen=True)
class Table(Real):
    """`$IADGPU_DATA/data/<name>.csv.gz` as a pandas frame, whose last column is the target."""

    suffix = ".csv.gz"

    def make_rows(self, xp):
        return self._read().iloc[:, :-1]

    def get_labels(self) -> np.ndarray:
        return self._read().iloc[:, -1].to_numpy()

    def _read(self):
        import pandas

        return pandas.read_csv(self.path)


def choose_rows(n: int, count: int) -> np.ndarray:
    """Return `count` distinct row indices below `n`, the same on every call."""
    return np.random.default_rng(2).choice(n, min(count, n), replace=False)

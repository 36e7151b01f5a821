"""Smooth basis functions of a context: the principal components of a Gaussian kernel's features.

The kernel is approximated by Nystrom's method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl.jit import Floats, compiled
from ctpsrl.learners.linear.archive import require_shape
from ctpsrl.learners.linear.tuning import EPISODES, TUNING

# The components are estimated from this many contexts.
SAMPLE = 2_048
# An eigenvalue below this share of the largest is rounding error.
SMALLEST_EIGENVALUE = 1e-6
# These span the encoder's clipped range, and include the 0 and the 1 of an indicator.
KNOTS = np.linspace(-TUNING.clip, TUNING.clip, 17)


@dataclass(frozen=True)
class Basis:
    """phi(x) = k(x) projection - offset, with k_j(x) = exp(-|stretch * x - centres_j|^2).

    `stretch` is (width,), `centres` (m, width), `projection` (m, size) and `offset` (size,).
    Over the sample, the functions are uncorrelated, with mean 0 and falling variances of sum 1.

    Above horizon 1, `curves` has one array (width, knots, size). Each column then also adds a
    piecewise linear function of itself, which has those values at the `KNOTS`.
    """

    stretch: Floats
    centres: Floats
    projection: Floats
    offset: Floats
    curves: tuple[Floats, ...] = ()

    def __post_init__(self) -> None:
        require_shape(self.offset, self.size)
        require_shape(self.centres, len(self.projection), self.stretch.size)
        require_shape(self.projection, len(self.centres), self.size)
        for each in self.curves:
            require_shape(each, self.stretch.size, len(KNOTS), self.size)

    @property
    def size(self) -> int:
        return self.offset.size

    @cached_property
    def _norms(self) -> Floats:
        return np.asarray(np.square(self.centres).sum(axis=1))

    def evaluate(self, columns: Floats) -> Floats:
        """Map encoded contexts (n, width) to the functions' values (n, size)."""
        kernel = _kernel(columns * self.stretch, self.centres, self._norms)
        values = kernel @ self.projection - self.offset
        for curves in self.curves:
            _add_curves(values, columns, curves)
        return values


def _kernel(points: Floats, centres: Floats, norms: Floats) -> Floats:
    exponents = _exponents(np.dot(points, centres.T), points, norms)
    return np.exp(exponents, out=exponents)


@compiled
def _exponents(products: Floats, points: Floats, norms: Floats) -> Floats:
    """Overwrite the products x . c with -|x - c|^2 = 2 x . c - |x|^2 - |c|^2."""
    for i in range(len(points)):
        norm = 0.0
        for value in points[i]:
            norm += value**2
        for j in range(len(norms)):
            products[i, j] = 2 * products[i, j] - norm - norms[j]
    return products


@compiled
def _add_curves(values: Floats, columns: Floats, curves: Floats) -> None:
    intervals = curves.shape[1] - 1
    for i in range(len(columns)):
        for column in range(len(curves)):
            place = (columns[i, column] + TUNING.clip) * intervals / (2 * TUNING.clip)
            knot = min(max(int(place), 0), intervals - 1)
            left, right, share = curves[column, knot], curves[column, knot + 1], place - knot
            for j in range(values.shape[1]):
                values[i, j] += left[j] + share * (right[j] - left[j])


def empty_basis(width: int = 0) -> Basis:
    return Basis(np.ones(width), np.empty((0, width)), np.empty((0, 0)), np.empty(0))


def fit_basis(columns: Floats, weights: Floats, size: int, generator: np.random.Generator) -> Basis:
    """Fit at most `size` functions. `weights` scales each column's part of a squared distance."""
    sample = columns[generator.permutation(len(columns))[:SAMPLE]]
    mean_squared_distance = 2 * weights @ sample.var(axis=0)
    if mean_squared_distance == 0:
        return empty_basis(columns.shape[1])
    stretch = np.sqrt(weights / (TUNING.bandwidth * mean_squared_distance))
    points = sample * stretch
    firsts = np.unique(points, axis=0, return_index=True)[1]
    centres = points[np.sort(firsts)[: TUNING.centres]]
    norms = np.square(centres).sum(axis=1)

    # k(x) K^(-1/2) are features whose inner products approximate the kernel.
    values, vectors = leading_eigenpairs(_kernel(centres, centres, norms), TUNING.centres)
    whitening = vectors / np.sqrt(values)
    features = _kernel(points, centres, norms) @ whitening
    mean = features.mean(axis=0)
    components = principal_components(features - mean, size)
    return Basis(stretch, centres, whitening @ components, mean @ components)


def fit_state_basis(
    columns: Floats, weights: Floats, size: int, generator: np.random.Generator
) -> Basis:
    """Fit a basis for states, whose first function is the step in column 0.

    The kernel is the Gaussian one plus, for each column, a linear and a local one of its own. An
    agent's choices take it to states far from its data, where a Gaussian kernel alone says nothing.
    """
    sample = columns[generator.permutation(len(columns))[:SAMPLE]]
    variances, width = sample.var(axis=0), sample.shape[1]
    shares = weights / ((weights @ variances) or 1.0)
    stretch = np.sqrt(shares / (2 * EPISODES.bandwidth))
    firsts = np.sort(np.unique(sample, axis=0, return_index=True)[1])[: TUNING.centres]
    centres, knots = sample[firsts] * stretch, np.tile(KNOTS, (width, 1))

    # Each column's kernel between the knots and the centres, as (width, knots, centres).
    distances = np.abs(knots[:, :, None] - sample[firsts].T[:, None])
    local = np.exp(-np.square(distances / EPISODES.curve_width)) * variances[:, None, None]
    means = sample.mean(axis=0)
    linear = (knots - means[:, None])[:, :, None] * (sample[firsts] - means).T[:, None]
    curves = shares[:, None, None] * (EPISODES.local_share * local + EPISODES.linear_share * linear)
    kernel = Basis(stretch, centres, np.eye(len(centres)), np.zeros(len(centres)), (curves,))

    gram = kernel.evaluate(sample[firsts])
    # Interpolating between knots leaves the matrix slightly asymmetric, with tiny false
    # eigenvalues.
    values, vectors = leading_eigenpairs((gram + gram.T) / 2, 2 * size)
    whitening = vectors / np.sqrt(values)
    features = kernel.evaluate(sample) @ whitening
    mean = features.mean(axis=0)
    components = principal_components(features - mean, size - 1)
    projection = np.pad(whitening @ components, [(0, 0), (1, 0)])
    curves = curves @ projection
    curves[0, :, 0] = KNOTS / TUNING.clip
    return Basis(stretch, centres, projection, np.r_[0, mean @ components], (curves,))


def principal_components(centred: Floats, most: int) -> Floats:
    """Return at most `most` components as columns, scaled so that their variances sum to 1."""
    values, vectors = leading_eigenpairs(centred.T @ centred / len(centred), most)
    return np.ascontiguousarray(vectors / np.sqrt(values.sum()))


def leading_eigenpairs(matrix: Floats, most: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    [kept] = np.nonzero(values > SMALLEST_EIGENVALUE * values.max(initial=SMALLEST_EIGENVALUE))
    order = kept[::-1][:most]
    return values[order], vectors[:, order]

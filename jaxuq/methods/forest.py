"""A forest of randomised trees, grown by scikit-learn and kept as arrays."""

import dataclasses
import math

import jax
import numpy as np

from jaxuq.arrays import Array, flat_rows, namespace
from jaxuq.distributions import Mixture, Predictive
from jaxuq.errors import check_count
from jaxuq.methods.base import Fit, Method, Task, predict_in_blocks
from jaxuq.records import record, static
from jaxuq.registry import register

_DEPTH, _MOST_ROWS = 24, 20_000  # For each tree.
_LEAST_LEAF_ROWS, _MOST_LEAVES = 2, 2_000
_SAMPLED_SHARE, _INPUT_SHARE = 0.85, 0.6
_GREEDY_EVERY = 3  # These trees search for each threshold, and so find a rule such as "is zero".
_HIDDEN_SHARE = 0.3  # Of the folds, for each tree.
_MODES = 4


@record("jaxuq.methods.Trees")
class Trees:
    """The nodes of all trees, in one list. A leaf is both its own children.

    Attributes:
      roots: [trees].
      feature: the input that each node tests, [nodes].
      threshold: rows above it go to the second child, [nodes].
      children: [nodes, 2].
      mean: of a node's targets, [nodes, outputs].
      variance: likewise, averaged over outputs, [nodes, 1].
      depth: of the deepest tree.
    """

    roots: Array
    feature: Array
    threshold: Array
    children: Array
    mean: Array
    variance: Array
    depth: int = static()

    def leaves(self, x: Array) -> Array:
        """The leaf of each row [n, d] in each tree, [n, trees]."""
        xp = namespace(x)
        x, children = x.astype(np.float32), xp.asarray(self.children).ravel()
        feature, threshold = xp.asarray(self.feature), xp.asarray(self.threshold)

        def descend(_: object, nodes: Array) -> Array:
            is_above = xp.take_along_axis(x, feature[nodes], 1) > threshold[nodes]
            return children[2 * nodes + is_above.astype(nodes.dtype)]

        nodes = xp.broadcast_to(self.roots, (x.shape[0], len(self.roots)))
        if xp is not np:
            return jax.lax.fori_loop(0, self.depth, descend, nodes)
        for level in range(self.depth):
            nodes = descend(level, nodes)
        return nodes

    def predict(self, x: Array) -> Predictive:
        """The trees are sorted by their means, and each quarter of them becomes a Gaussian."""
        xp, leaves = namespace(x), self.leaves(flat_rows(x))
        dtype, modes = flat_rows(x).dtype, math.gcd(_MODES, len(self.roots))
        means, variances = (
            xp.swapaxes(xp.asarray(field)[leaves], 1, 2).astype(dtype)
            for field in (self.mean, self.variance)
        )
        order, grouped = xp.argsort(means, -1, stable=True), (modes, len(self.roots) // modes)
        means, variances = (
            xp.take_along_axis(values, order, -1).reshape(*means.shape[:2], *grouped)
            for values in (means, variances)
        )
        std = xp.sqrt(means.var(-1) + variances.mean(-1) + 1e-10)
        weights = xp.full_like(std, 1 / modes)
        return Mixture((Predictive.normal(means.mean(-1), std),), (weights,), modes=True)


@register("jaxuq.methods.Forest")
@dataclasses.dataclass(frozen=True, repr=False)
class Forest(Method[Trees]):
    """The targets of the leaves that a row reaches (Meinshausen 2006; Geurts et al. 2006).

    Its prediction is a step function, whose gradient is zero.

    Attributes:
      trees: how many.
    """

    trees: int = 64

    def __post_init__(self) -> None:
        check_count("trees", self.trees)

    def train(self, task: Task) -> Trees:
        return _grow(task, [np.zeros(0, int)] * self.trees)

    def cross_fit(self, task: Task) -> Fit[Trees]:
        """Each tree leaves out some folds, and predicts those."""
        count = len(task.folds)
        is_disjoint = len(task.held) == sum(len(fold.hidden) for fold in task.folds)
        if not (task.refit and task.folds_cover_rows and is_disjoint and count <= self.trees):
            fit = super().cross_fit(task)
            return dataclasses.replace(fit, fold_states=()) if task.refit else fit
        turns = np.arange(self.trees)[:, None] + np.arange(max(1, int(_HIDDEN_SHARE * count)))
        hidden = [np.concatenate([task.folds[n].hidden for n in own]) for own in turns % count]
        forest, held_out = _grow(task, hidden), []
        for number, fold in enumerate(task.folds):
            roots = forest.roots[(turns % count == number).any(1)]
            roots = roots[: len(roots) // _MODES * _MODES or None]
            held_out.append(
                self.predict(dataclasses.replace(forest, roots=roots), task.x[fold.held])
            )
        return Fit(forest, held_out)

    def predict(self, state: Trees, x: Array) -> Predictive:
        return predict_in_blocks(state.predict, x, 16 * len(state.roots))


def _grow(task: Task, hidden: list[np.ndarray]) -> Trees:
    """One tree for each set of hidden rows."""
    from sklearn.tree import DecisionTreeRegressor  # Slow to import; prediction does without it.

    random, fields, nodes, depth = np.random.default_rng(task.seed), [], 0, 0
    for number, unseen in enumerate(hidden):
        task.runtime.check_interrupt()
        rows = task.rows_without(unseen)
        size = min(_MOST_ROWS, math.ceil(_SAMPLED_SHARE * len(rows)))
        rows = random.choice(rows, size, replace=False)
        regressor = DecisionTreeRegressor(
            splitter="random" if number % _GREEDY_EVERY else "best",
            max_depth=_DEPTH,
            min_samples_leaf=max(_LEAST_LEAF_ROWS, len(rows) // _MOST_LEAVES),
            max_features=_INPUT_SHARE,
            random_state=int(random.integers(2**31)),
        )
        tree = regressor.fit(flat_rows(task.x[rows]), task.y[rows], task.weight[rows]).tree_
        children = np.c_[tree.children_left, tree.children_right]
        children = np.where(children < 0, np.arange(tree.node_count)[:, None], children)
        tests = (tree.feature.clip(0), tree.threshold, nodes + children)
        fields.append(([nodes], *tests, tree.value[..., 0], tree.impurity.clip(0)[:, None]))
        nodes, depth = nodes + tree.node_count, max(depth, tree.max_depth)
    joined = map(np.concatenate, zip(*fields, strict=True))
    roots, feature, threshold, children, mean, variance = (
        array.astype(np.int32 if array.dtype.kind == "i" else np.float32) for array in joined
    )
    return Trees(roots, feature, threshold, children, mean, variance, depth)

"""The ends of the three learning trajectories (Figure 3d)."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array

from cifjax import learning
from cifjax._kernel import to_jax
from cifjax.experiments.methods import SCHEDULES, Plan, Task, train
from cifjax.experiments.runs import Sweep

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_SIZE = 100
LAST_STEPS = 100


def trajectories(
    distributions: int, repeats: int, optimizer: str, seed: int
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Return the first run's last steps in two embeddings, and every run's geometry.

    The method "floor" is the truth's projection. `spread` is the root mean square distance of the
    last steps from their mean, and `distance` is from that mean to the projection, both in θ.
    """
    import pandas as pd
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    steps, paths = SCHEDULES[optimizer][1], {}
    truth, repeat = np.divmod(np.arange(distributions * repeats), repeats)
    spec = {
        "distributions": distributions,
        "repeats": repeats,
        "optimizer": optimizer,
        "seed": seed,
    }
    for name in ("floor", "ml", "cd", "cd-cif"):
        sweep = Sweep(spec | {"methods": name, "sample_sizes": SAMPLE_SIZE})
        theta = sweep._estimates(None if name == "floor" else _last_steps)
        paths[name] = theta.reshape(len(truth), -1, theta.shape[-1])

    first = np.concatenate([path[0] for path in paths.values()])
    points = pd.DataFrame(
        [
            (name, step)
            for name, path in paths.items()
            for step in range(steps - path.shape[1], steps)
        ],
        columns=["method", "step"],
    )
    points[["sne_1", "sne_2"]] = TSNE(random_state=seed, max_iter=500).fit_transform(first)
    points[["pca_1", "pca_2"]] = PCA(2, svd_solver="full").fit_transform(first)
    projection = paths.pop("floor")[:, 0]
    runs = [
        pd.DataFrame({"method": name, "distribution": truth, "repeat": repeat}).assign(
            spread=np.sqrt(path.var(axis=1).sum(axis=1)),
            distance=np.linalg.norm(path.mean(axis=1) - projection, axis=1),
        )
        for name, path in paths.items()
    ]
    return points, pd.concat(runs, ignore_index=True)


def _last_steps(plan: Plan, task: Task) -> Array:
    rule = learning.MaximumLikelihood() if task.rows is None else learning.ContrastiveDivergence()
    return to_jax(train(plan, task, rule, record=True).trajectory)[-LAST_STEPS:]

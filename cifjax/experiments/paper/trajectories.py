"""The ends of the three learning trajectories (Figure 3d)."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax.estimators import Estimator
from cifjax.estimators.trained import Trained
from cifjax.experiments.sweeps.presets import SCHEDULES
from cifjax.experiments.sweeps.runs import Sweep
from cifjax.lattice import Terms
from cifjax.objectives import Observations

if TYPE_CHECKING:
    import pandas as pd

# Figure 3d shows this many steps. The sample is the smallest, where the methods differ most.
SAMPLE_SIZE = 100
LAST_STEPS = 100
# Half of scikit-learn's usual number is enough for a few hundred points.
_TSNE_STEPS = 500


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

    steps = SCHEDULES[optimizer][1]
    paths = {}
    truth, repeat = np.divmod(np.arange(distributions * repeats), repeats)
    spec = {
        "distributions": distributions,
        "repeats": repeats,
        "optimizer": optimizer,
        "seed": seed,
    }
    for name in ("floor", "ml", "cd", "cd-cif"):
        sweep = Sweep(spec | {"methods": name, "sample_sizes": SAMPLE_SIZE})
        paths[name] = sweep._collect(_last_steps)

    first = np.concatenate([path[0] for path in paths.values()])
    points = pd.DataFrame(
        [
            (name, step)
            for name, path in paths.items()
            for step in range(steps - path.shape[1], steps)
        ],
        columns=["method", "step"],
    )
    points[["sne_1", "sne_2"]] = TSNE(random_state=seed, max_iter=_TSNE_STEPS).fit_transform(first)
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


def _last_steps(estimator: Estimator, key: PRNGKeyArray, terms: Terms, data: Observations) -> Array:
    """Return θ at the end of a training, or the one θ of an estimator that takes no steps."""
    if not isinstance(estimator, Trained):
        return jnp.asarray(estimator.solve(key, terms, data).theta)[None]
    return jnp.asarray(estimator.descend(key, terms, data, record=True).trajectory)[-LAST_STEPS:]

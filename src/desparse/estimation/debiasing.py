"""The debiasing stage of every loss: a fit plus U / D, with the variances that the settings call for."""

from typing import Any

import numpy as np

from desparse.estimation.covariance import Variance
from desparse.estimation.estimates import Estimates
from desparse.estimation.moments import ColumnMoments


def debias(
    moments: ColumnMoments,
    coef: np.ndarray,
    correction: np.ndarray | float,
    model: Variance,
    sandwich: Variance | None,
    direction_moments: Any,
    **fields: Any,
) -> Estimates:
    """Arrays are in the user's units, and `fields` are the other ones of `Estimates`.

    Args:
        coef: The fit at which the scores were taken, of shape (responses, covariates).
        correction: U / D, of shape (responses, targets), or zero for a fit on all covariates.
        sandwich: None if it was not computed.
        direction_moments: The directions' part of `Estimates.absolute_moments`, of shape (3, targets).
    """
    problem = moments.problem
    if sandwich is not None and problem.variance == "robust":
        variances = {"model": model, "sandwich": sandwich}
    else:  # a paper that has a sandwich prints that alone
        single = sandwich if sandwich is not None and problem.variance == "printed" else model
        variances = {"model": single if problem.mode.correct_df else single._replace(df=np.inf)}
    fields["absolute_moments"] = np.stack([moments.absolute_moments, direction_moments], axis=1)
    return Estimates(coef[:, problem.targets] + correction, variances=variances, **fields)

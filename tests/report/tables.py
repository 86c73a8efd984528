"""Tables with known segments, and the difficulties of real customer data."""

import numpy as np
import pandas as pd

NUMERIC_COLUMNS = ["Income", "Spend", "Visits", "Tenure"]


def make_customers(seed=0, row_count=400, deviation=0.3):
    """Return four log-normal segments beside random Gender and Region, and each row's segment."""
    rng = np.random.default_rng(seed)
    segments = rng.choice(4, row_count, p=[0.35, 0.3, 0.2, 0.15])
    medians = np.array(
        [[30e3, 200, 4, 12], [90e3, 250, 3, 60], [35e3, 900, 15, 20], [150e3, 3e3, 9, 70]]
    )
    values = medians[segments] * rng.lognormal(0, deviation, (row_count, 4))
    table = pd.DataFrame(values.round(1), columns=NUMERIC_COLUMNS)
    table["Gender"] = rng.choice(["F", "M"], row_count)
    table["Region"] = rng.choice(["North", "South", "East", "West"], row_count)
    return table, segments


def make_survey(seed=0, row_count=300):
    """Return three latent classes in six categorical columns, and each row's class."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(0, 3, row_count)
    is_typical = rng.random((row_count, 6)) < 0.8
    codes = np.where(is_typical, classes[:, None], rng.integers(0, 3, (row_count, 6)))
    answers = np.array(["no", "maybe", "yes"])[codes]
    return pd.DataFrame(answers, columns=[f"Q{index}" for index in range(6)]), classes

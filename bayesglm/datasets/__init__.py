"""Small public-domain data sets, as distributed with statsmodels.

``anes96``
    944 voters of the 1996 American National Election Study (electionstudies.org). ``vote`` is 1 for Dole and 0 for
    Clinton; ``PID`` runs from strong Democrat (0) to strong Republican (6); ``selfLR``, ``ClinLR`` and ``DoleLR``
    place the voter and the candidates from left (1) to right (7); ``educ`` and ``income`` are ordered bands.
``randhie``
    20,190 person-years of the RAND Health Insurance Experiment, the subset of Cameron and Trivedi (2005). ``mdvis``
    counts visits to a doctor, ``lncoins`` is log(coinsurance + 1), and ``disea`` scores chronic disease.
``engel``
    Income and food expenditure of 235 Belgian households, from Ernst Engel through Koenker and Bassett (1982).
``grunfeld``
    Eleven US firms in each ``year`` from 1935 to 1954, from Yehuda Grunfeld's thesis through Kleiber and Zeileis.
    ``invest`` is gross investment, ``value`` market value and ``capital`` plant and equipment, in 1947 dollars.
"""

from pathlib import Path

import pandas as pd

from bayesglm.errors import require_choice

__all__ = ["NAMES", "load"]

NAMES = ("anes96", "engel", "grunfeld", "randhie")


def load(name: str) -> pd.DataFrame:
    """Load an embedded data set.

    Parameters
    ----------
    name : {"anes96", "engel", "grunfeld", "randhie"}

    Examples
    --------
    >>> import bayesglm as bg
    >>> bg.datasets.load("engel").shape
    (235, 2)
    """
    require_choice("data set", name, NAMES)
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"))

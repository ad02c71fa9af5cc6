"""The models and data sets that are timed."""

from dataclasses import dataclass

CLASSES = ("a", "b", "c")
SOFTMAX = ("categorical", "multinomial", "dirichlet")
SEVERAL_COLUMNS = ("multinomial", "dirichlet", "multivariate_normal")


@dataclass(frozen=True)
class Workload:
    """A model of a real `dataset`, or of synthetic rows with `numeric` predictors and a factor of `levels` levels."""

    name: str
    family: str
    link: str
    rows: int
    numeric: int = 0
    levels: int = 0
    priors: str = "flat"
    dataset: str | None = None
    variables: tuple[str, ...] = ()  # of a real data set, the response first
    long: bool = False
    held_out: bool = False

    @property
    def responses(self) -> list[str]:
        return list(CLASSES) if self.family in SEVERAL_COLUMNS else ["y"]

    @property
    def predictors(self) -> list[str]:
        return list(self.variables[1:]) or [f"x{j}" for j in range(self.numeric)] + ["g"] * bool(self.levels)

    @property
    def columns(self) -> int:
        return len(self.predictors) + max(self.levels - 2, 0) + (self.family != "ordinal")

    @property
    def title(self) -> str:
        return f"{self.name} ({self.rows:,} × {self.columns:,})"

    @property
    def few_rows(self) -> int:
        """Enough rows for a warm-up to have an estimate under flat priors."""
        return min(self.rows, max(300, 8 * self.columns))

    def formula(self, response: str | None = None) -> str:
        return f"{response or ' + '.join(self.responses)} ~ {' + '.join(self.predictors)}"


VOTE = ("vote", "selfLR", "age", "educ", "income", "TVnews")
PARTY = ("PID", "selfLR", "age", "educ", "income", "logpopul")
VISITS = ("mdvis", "lncoins", "idp", "lpi", "fmde", "physlm", "disea", "hlthg", "hlthf", "hlthp")
FOOD = ("foodexp", "income", "log_income")

ANES96 = Workload("anes96", "bernoulli", "logit", 944, dataset="anes96", variables=VOTE)

WORKLOADS = (
    Workload("poisson-100", "poisson", "log", 100, 2, priors="weak"),
    Workload("engel", "gamma", "log", 235, priors="weak", dataset="engel", variables=FOOD),
    ANES96,
    Workload("categorical-1k", "categorical", "softmax", 1_000, 5, priors="weak"),
    Workload("multinomial-1k", "multinomial", "softmax", 1_000, 4),
    Workload("dirichlet-1k", "dirichlet", "softmax", 1_000, 3),
    Workload("ordinal-1k", "ordinal", "logit", 1_000, 5),
    Workload("beta-1k", "beta", "logit", 1_000, 4, 3, priors="weak"),
    Workload("multivariate-normal-2k", "multivariate_normal", "identity", 2_000, 4),
    Workload("inverse-gaussian-2k", "inverse_gaussian", "log", 2_000, 5, priors="weak"),
    Workload("negative-binomial-2k", "negative_binomial", "log", 2_000, 5, 4),
    Workload("binomial-3k", "binomial", "logit", 3_000, 4, 12, priors="weak"),
    Workload("normal-5k", "normal", "identity", 5_000, 30, 20),
    Workload("randhie", "poisson", "log", 20_190, dataset="randhie", variables=VISITS),
    Workload("logistic-50k", "bernoulli", "logit", 50_000, 20),
    Workload("poisson-wide", "poisson", "log", 20_000, 499, long=True),
    Workload("categorical-50k", "categorical", "softmax", 50_000, 10, long=True),
    Workload("negative-binomial-50k", "negative_binomial", "log", 50_000, 10, long=True),
    Workload("gamma-100k", "gamma", "log", 100_000, 10, 30, long=True),
    Workload("normal-1m", "normal", "identity", 1_000_000, 20, long=True),
    Workload("logistic-1m", "bernoulli", "logit", 1_000_000, 20, long=True),
    Workload("anes96-party", "ordinal", "logit", 944, dataset="anes96", variables=PARTY, held_out=True),
    Workload("probit-3k", "bernoulli", "probit", 3_000, 8, 5, held_out=True),
    Workload("gamma-4k", "gamma", "log", 4_000, 12, held_out=True),
    Workload("logistic-wide", "bernoulli", "logit", 5_000, 60, 40, priors="weak", held_out=True),
    Workload("poisson-50k", "poisson", "log", 50_000, 3, 8, priors="weak", held_out=True),
)

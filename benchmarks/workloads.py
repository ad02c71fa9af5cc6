"""What is timed, against whom, and to what target."""

from dataclasses import dataclass, replace

OURS = "bayesglm"
# The baselines of the targets that are costs: bayesglm's own fit(), and its own call on a tenth of the rows.
OWN_FIT, OWN_TENTH = "bayesglm-fit", "bayesglm-tenth"
SYNTHETIC = "synthetic"


@dataclass(frozen=True)
class Workload:
    """A call on a model of one of R's data sets. Formulas are separated by `;`, and the response is an expression."""

    name: str
    dataset: str
    formula: str
    family: str = "normal"
    peers: tuple[str, ...] = ()
    link: str | None = None
    priors: str = "flat"
    call: str = "fit"
    event: str | None = None
    factors: tuple[str, ...] = ()  # numeric columns that hold labels
    focus: str | None = None  # the column whose effect is asked for, or read from a printed table
    quadrature: int = 1
    rows: int | None = None
    draws: int = 1000
    held_out: bool = False


@dataclass(frozen=True)
class Target:
    """A least ratio for each workload and for their geometric mean, or with `cost` a largest multiple of a baseline."""

    suite: str
    title: str
    peers: tuple[str, ...]
    each: float
    mean: float | None = None
    cost: bool = False
    tolerance: float = 0.1  # of estimates, in standard errors or posterior sds
    least_ess: float = 0


def suite(*workloads: Workload, **shared: object) -> list[Workload]:
    """Every third is held out of tuning. Add workloads at the end, so that those stay the same."""
    return [replace(workload, held_out=k % 3 == 2, **shared) for k, workload in enumerate(workloads)]


def each_call(workloads: list[Workload], *calls: str) -> list[Workload]:
    return [replace(workload, name=f"{workload.name}-{call}", call=call) for workload in workloads for call in calls]


W = Workload
NB = "negative_binomial"
LOW_RANK, DIAGONAL, STAN = ("bambi-low-rank",), ("bambi",), ("rstanarm",)
LME4, TMB, GPBOOST, MGCV, SURVREG = ("lme4",), ("glmmTMB",), ("gpboost",), ("gam", "bam"), ("survreg",)
SAMPLERS, MIXED, SOLVERS = LOW_RANK + DIAGONAL + STAN, LME4 + TMB, ("statsmodels", "glum", "scikit-learn")
USES = ("predict", "interval", "effects", "save", "load")

HEALTH = "health + chronic + adl + region + age + gender + school + insurance"
DOCTOR = "visits ~ gender + age + income + illness + reduced + health + private + freepoor"
WAGES = "education + experience + ethnicity + smsa + region + parttime"
FAMILY = "gender1 + gender2 + age + afam + hispanic + other"
PAPERS = "articles ~ gender + married + kids + prestige + mentor"

# fmt: off
HMDA = W("HMDA", "AER/HMDA", "deny ~ .", "bernoulli", LOW_RANK + STAN, priors="weak", factors=("chist", "mhist"))
WELLS = W("Wells", "carData/Wells", "switch ~ arsenic + distance + education + association", "bernoulli", LOW_RANK)
VISITS = W("DoctorVisits", "AER/DoctorVisits", DOCTOR, "poisson", LOW_RANK)
VERBAGG = W("VerbAgg", "lme4/VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "bernoulli")
INSTEVAL = W("InstEval", "lme4/InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)")
OHIO = W("ohio", "geepack/ohio", "resp ~ age + smoke + (1 | id)", "bernoulli")
MILITARY = W("military", "openintro/military", "gender ~ grade + branch + race + hisp + rank", "bernoulli")
EXAM = W("Exam", "mlmRev/Exam", "normexam ~ standLRT + sex + (standLRT | school)", peers=MIXED, focus="sex")
WAGE = W("Wage", "ISLR/Wage", "wage ~ s(age) + s(year, k=5) + education + jobclass", peers=MGCV, focus="jobclass")
SPREAD = W("Wage-sigma", "ISLR/Wage", "wage ~ age + education + jobclass; sigma ~ age + education", peers=TMB,
           focus="jobclass")

PLAIN = suite(
    W("diamonds", "ggplot2/diamonds", "price ~ carat + cut + color + clarity + depth + table", "gamma", link="log"),
    W("Fertility", "AER/Fertility", f"morekids ~ {FAMILY}", "bernoulli"),
    W("flights", "nycflights13/flights", "arr_delay ~ dep_delay + distance + hour + carrier + origin"),
    MILITARY,
    W("Fertility-work", "AER/Fertility", f"work ~ morekids + {FAMILY}", "poisson"),
    W("flights-late", "nycflights13/flights", "arr_delay > 15 ~ distance + hour + month + carrier + origin",
      "bernoulli", factors=("month",)),
)

SUITES = {
    "fit-groups": suite(
        replace(VERBAGG, peers=MIXED + GPBOOST),
        replace(INSTEVAL, peers=MIXED + GPBOOST),
        W("Hsb82", "mlmRev/Hsb82", "mAch ~ ses + meanses + sector + minrty + (1 | school)", peers=MIXED + GPBOOST),
        W("Chem97", "mlmRev/Chem97", "score ~ gcsecnt + gender + (1 | school) + (1 | lea)", peers=MIXED + GPBOOST),
        W("Contraception", "mlmRev/Contraception", "use ~ age + livch + urban + (urban | district)", "bernoulli",
          MIXED),
        W("guImmun", "mlmRev/guImmun", "immun ~ kid2p + momEd + rural + (1 | mom) + (1 | comm)", "bernoulli", MIXED),
        EXAM,
        replace(OHIO, peers=LME4, quadrature=15),
        W("medpar", "COUNT/medpar", "los ~ hmo + white + died + type2 + type3 + (1 | provnum)", "poisson", MIXED),
    ),
    "fit-structured": suite(
        WAGE,
        replace(WELLS, formula="switch ~ s(arsenic) + s(distance) + education", peers=MGCV),
        W("CPS1988", "AER/CPS1988", "wage ~ s(experience) + s(education) + region + parttime", "gamma", MGCV, "log"),
        W("diamonds", "ggplot2/diamonds", "log(price) ~ s(carat) + s(depth) + cut + color + clarity", peers=("bam",)),
        W("DoctorVisits", "AER/DoctorVisits", f"{DOCTOR}; zero ~ age + illness", "zero_inflated_poisson",
          (*TMB, "statsmodels")),
        W("NMES1988", "AER/NMES1988", f"visits ~ {HEALTH}; zero ~ chronic + insurance", f"hurdle_{NB}", TMB),
        W("CPS1988-sigma", "AER/CPS1988", f"log(wage) ~ {WAGES}; sigma ~ education + parttime", peers=TMB),
        W("rotterdam", "survival/rotterdam", "dtime ~ age + meno + size + grade + nodes + hormon", "weibull", SURVREG,
          event="death"),
        W("flchain", "survival/flchain", "futime + 1 ~ age + sex + kappa + mgus", "lognormal", SURVREG, event="death"),
    ),
    "fit-formula": suite(*PLAIN, peers=SOLVERS[:2]),
    "fit-arrays": suite(*PLAIN, peers=SOLVERS, call="arrays"),
    "approximate": suite(
        MILITARY,
        W("logistic", SYNTHETIC, "success ~ .", "bernoulli"),
        W("poisson", SYNTHETIC, "count ~ .", "poisson"),
        peers=(OWN_FIT,), call="approximate", rows=1_000_000,
    ),
    "loo": suite(HMDA, WELLS, VISITS, peers=("arviz",), call="loo"),
    # Only glmmTMB gives intervals that count the uncertainty of the group effects.
    "use": [
        replace(workload, peers=TMB) if workload.name == "Exam-interval" else workload
        for workload in each_call(suite(EXAM, replace(WAGE, peers=("gam",)), SPREAD), *USES)
    ],
    "command": suite(
        replace(EXAM, peers=LME4, focus="standLRT"),
        replace(WAGE, formula="wage ~ s(age) + year + education", peers=("gam",), focus="year"),
        replace(SPREAD, focus="age"),
        call="command",
    ),
    "growth": each_call(
        suite(
            W("groups", SYNTHETIC, "amount ~ x0 + x1 + (1 | level)"),
            W("smooth", SYNTHETIC, "success ~ s(x0) + x1", "bernoulli"),
            W("parts", SYNTHETIC, "count ~ x0 + x1; zero ~ x1", "hurdle_poisson"),
            peers=(OWN_TENTH,), focus="x1", rows=100_000,
        ),
        "fit", *USES,
    ),
    "sample-crossed": suite(INSTEVAL, peers=LME4, call="sample", draws=300),
    # rstanarm runs where it could be the fastest, on few rows or many columns, and where Bambi lacks the model.
    "sample": suite(
        HMDA,
        W("Caravan", "ISLR/Caravan", "Purchase ~ .", "bernoulli", LOW_RANK, priors="weak"),
        W("birthwt", "MASS/birthwt", "low ~ age + lwt + race + smoke + ptl + ht + ui", "bernoulli", LOW_RANK + STAN,
          factors=("race",)),
        W("Affairs", "AER/Affairs", "affairs ~ .", NB, LOW_RANK + STAN),
        W("SwissLabor", "AER/SwissLabor", "participation ~ .", "bernoulli", LOW_RANK, "probit"),
        WELLS,
        W("Default", "ISLR/Default", "default ~ .", "bernoulli", LOW_RANK),
        W("NMES1988", "AER/NMES1988", f"hospital ~ {HEALTH}", NB, LOW_RANK),
        VISITS,
        W("quine", "MASS/quine", "Days ~ .", NB, LOW_RANK + STAN),
        W("CPS1985", "AER/CPS1985", "wage ~ education + experience + ethnicity + gender + occupation + sector + union",
          "gamma", LOW_RANK, "log"),
        W("Wage", "ISLR/Wage", "logwage ~ year + age + maritl + race + education + jobclass", peers=LOW_RANK + STAN),
        W("Titanic", "carData/TitanicSurvival", "survived ~ .", "bernoulli", LOW_RANK + STAN),
        W("RecreationDemand", "AER/RecreationDemand", "trips ~ .", NB, LOW_RANK),
        W("Arrests", "carData/Arrests", "released ~ .", "bernoulli", LOW_RANK),
        call="sample",
    ),
    # Bambi has no correlated group effects, so a slope is independent of its intercept here.
    "sample-structured": suite(
        W("sleepstudy", "lme4/sleepstudy", "Reaction ~ Days + (1 | Subject) + (0 + Days | Subject)",
          peers=DIAGONAL + LOW_RANK),
        W("Contraception", "mlmRev/Contraception", "use ~ age + livch + urban + (1 | district)", "bernoulli",
          DIAGONAL + LOW_RANK),
        W("epil", "MASS/epil", "y ~ lbase + trt + lage + V4 + (1 | subject)", "poisson", SAMPLERS),
        replace(VERBAGG, peers=DIAGONAL),
        W("mcycle", "MASS/mcycle", "accel / 50 ~ s(times)", peers=STAN),
        W("SwissLabor", "AER/SwissLabor", "participation ~ s(age) + income + youngkids + foreign", "bernoulli", STAN),
        W("CPS1985", "AER/CPS1985", "log(wage) ~ education + experience + gender; sigma ~ education + union",
          peers=LOW_RANK),
        W("UScrime", "MASS/UScrime", "log(y) ~ .", peers=STAN, priors="horseshoe"),
        W("PhDPublications", "AER/PhDPublications", f"{PAPERS}; zero ~ kids + mentor", "hurdle_poisson", LOW_RANK),
        replace(OHIO, peers=DIAGONAL),
        call="sample",
    ),
}

TARGETS = [
    Target("sample", "`sample()`, plain GLMs", SAMPLERS, 50, 100, tolerance=0.15),
    Target("sample-structured", "`sample()` with groups, smooths, parts or the horseshoe", SAMPLERS, 20, 50,
           tolerance=0.3),
    Target("sample-crossed", "`sample()` of InstEval to an ESS of 400, against lme4's fit", LME4, 1, tolerance=0.5,
           least_ess=400),
    Target("fit-groups", "`fit()` with groups, against lme4 and glmmTMB", MIXED, 3, 10),
    Target("fit-groups", "`fit()` with groups, against GPBoost", GPBOOST, 2),
    Target("fit-structured", "`fit()` with smooths or parts", (*MGCV, *TMB, *SURVREG, "statsmodels"), 2, tolerance=0.3),
    Target("fit-formula", "`fit()` of plain GLMs, by formula", SOLVERS, 2, tolerance=0.02),
    Target("fit-arrays", "`fit()` of plain GLMs, from arrays", SOLVERS, 2, tolerance=0.02),
    Target("loo", "`loo()`, against ArviZ", ("arviz",), 5, tolerance=0.001),
    Target("use", "Using a fit with groups, smooths or parts", MIXED + MGCV, 1, tolerance=0.3),
    Target("command", "The command from a cold start, against Rscript", MIXED + MGCV, 1),
    Target("approximate", "The cost of `approximate()`, in fits", (OWN_FIT,), 8, cost=True, tolerance=0.3),
    # The two sizes have different rows, so their answers are not compared.
    Target("growth", "The cost of ten times the rows and levels", (OWN_TENTH,), 12, cost=True, tolerance=float("inf")),
]
# fmt: on

"""Each module has `run(contestant, workload, data, folder)`, which times one call and returns it with its answer."""

from benchmarks.workloads import OURS, OWN_FIT, OWN_TENTH

MODULES = {
    **dict.fromkeys([OURS, OWN_FIT, OWN_TENTH], "bayesglm"),
    **dict.fromkeys(["bambi", "bambi-low-rank"], "bambi"),
    **dict.fromkeys(["rstanarm", "lme4", "glmmTMB", "gam", "bam", "survreg"], "r"),
    **{name: name.replace("-", "_") for name in ["arviz", "glum", "gpboost", "scikit-learn", "statsmodels"]},
}

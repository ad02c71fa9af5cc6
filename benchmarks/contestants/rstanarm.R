# Called by rstanarm.py.
suppressPackageStartupMessages(library(rstanarm))

args <- as.list(commandArgs(trailingOnly = TRUE))
names(args) <- c("folder", "formula", "family", "link", "chains", "draws", "cores", "seed", "few_rows")
args <- type.convert(args, as.is = TRUE)
rows <- read.csv(file.path(args$folder, "data.csv"), stringsAsFactors = TRUE)
model <- as.formula(args$formula)
if (args$family == "ordinal") rows$y <- ordered(rows$y)
method <- sub("logit", "logistic", args$link)

families <- list(
  normal = gaussian, bernoulli = binomial, binomial = binomial, poisson = poisson, gamma = Gamma,
  inverse_gaussian = inverse.gaussian
)

fit_rows <- function(rows, chains, draws) {
  run <- function(fitter, ...) {
    do.call(fitter, list(..., chains = chains, iter = 2 * draws, cores = args$cores, seed = args$seed, refresh = 0))
  }
  switch(args$family,
    negative_binomial = run("stan_glm.nb", model, data = rows, link = args$link, QR = TRUE),
    # stan_betareg adds only the reading of the formula, and needs the betareg package for it.
    beta = run("stan_betareg.fit", model.matrix(model, rows), rows$y, link = args$link, link.phi = NULL, QR = TRUE),
    # stan_polr always works on the QR decomposition, and has no flat prior; this one is nearly so.
    ordinal = run("stan_polr", model, data = rows, method = method, prior = R2(0.75, "mean")),
    run("stan_glm", model, data = rows, family = families[[args$family]](link = args$link), QR = TRUE)
  )
}

# The first fit loads the compiled model, which counts as an import.
set.seed(args$seed)
invisible(suppressWarnings(fit_rows(rows[sample(nrow(rows), args$few_rows), ], 1, 20)))
seconds <- system.time(fit <- fit_rows(rows, args$chains, args$draws))[["elapsed"]]

draws <- as.array(fit)
parameters <- setdiff(dimnames(draws)[[3]], c("mean_PPD", "log-posterior"))
table <- matrix(draws[, , parameters], ncol = length(parameters), dimnames = list(NULL, parameters))
write.csv(table, file.path(args$folder, "draws.csv"), row.names = FALSE)
writeLines(format(seconds), file.path(args$folder, "seconds"))

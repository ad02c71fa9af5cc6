# Called by rstanarm.py. Nothing is warmed up, because rstanarm's models are compiled when it is installed.
suppressPackageStartupMessages(library(rstanarm))

args <- as.list(commandArgs(trailingOnly = TRUE))
names(args) <- c("folder", "formula", "family", "link", "chains", "draws", "cores", "seed")
args <- type.convert(args, as.is = TRUE)
rows <- read.csv(file.path(args$folder, "data.csv"), stringsAsFactors = TRUE)
model <- as.formula(args$formula)
if (args$family == "ordinal") rows$y <- ordered(rows$y)

run <- function(fitter, ...) {
  settings <- c(args[c("chains", "cores", "seed")], iter = 2 * args$draws, refresh = 0)
  do.call(fitter, c(list(...), settings))
}
families <- list(
  normal = gaussian, bernoulli = binomial, binomial = binomial, poisson = poisson, gamma = Gamma,
  inverse_gaussian = inverse.gaussian
)

seconds <- system.time(
  fit <- switch(args$family,
    negative_binomial = run("stan_glm.nb", model, data = quote(rows), link = args$link, QR = TRUE),
    # stan_betareg needs the betareg package only to read the formula.
    beta = run("stan_betareg.fit", model.matrix(model, rows), rows$y, link = args$link, link.phi = NULL, QR = TRUE),
    # stan_polr always works on the QR decomposition, and has no default prior.
    ordinal = run(
      "stan_polr", model,
      data = quote(rows), method = sub("logit", "logistic", args$link), prior = R2(0.25, "mean")
    ),
    run("stan_glm", model, data = quote(rows), family = families[[args$family]](link = args$link), QR = TRUE)
  )
)[["elapsed"]]

draws <- as.array(fit)
parameters <- setdiff(dimnames(draws)[[3]], c("mean_PPD", "log-posterior"))
table <- matrix(draws[, , parameters], ncol = length(parameters), dimnames = list(NULL, parameters))
write.csv(table, file.path(args$folder, "draws.csv"), row.names = FALSE)
writeLines(format(seconds), file.path(args$folder, "seconds"))

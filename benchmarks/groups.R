# Times lme4 on a CSV file: Rscript groups.R FILE FORMULA FAMILY. Prints the seconds, the log-likelihood and the sds.
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
fit <- function(rows) {
  formula <- as.formula(arguments[2])
  model <- if (arguments[3] == "normal") lmer(formula, rows) else glmer(formula, rows, binomial)
  vcov(model)
  model
}
set.seed(1)
invisible(suppressWarnings(suppressMessages(fit(data[sample(nrow(data), 5000), ]))))
seconds <- system.time(model <- fit(data))[["elapsed"]]
cat(seconds, format(c(logLik(model), sort(sqrt(unlist(VarCorr(model))))), digits = 12), "\n")

# Prints the figures that test_parts.py quotes: python tests/curves.py | Rscript tests/marginal/parts.R
suppressPackageStartupMessages(library(glmmTMB))
d <- read.csv(file("stdin"))
numbers <- function(values) paste0("[", paste(sprintf("%.5g", values), collapse = ", "), "]")
say <- function(name, ...) {
  fit <- glmmTMB(..., data = d)
  table <- coef(summary(fit))$cond
  sds <- sqrt(unlist(c(VarCorr(fit)$cond, VarCorr(fit)$zi)))
  figures <- paste(numbers(table[, 1]), numbers(table[, 2]), numbers(sds), sep = ", ")
  cat('"', name, '": (', sprintf("%.4f, ", logLik(fit)), figures, "),\n", sep = "")
}
say("inflated", inflated ~ z + (1 | g), zi = ~ z + (1 | g), family = poisson)
say("inflated_constant", inflated ~ z + (1 | g), zi = ~1, family = nbinom2)
say("hurdle", inflated ~ z + (1 | g), zi = ~ (1 | g), family = truncated_poisson)
say("hurdle_gamma", amount ~ z + (1 | g), zi = ~z, family = ziGamma("log"))
say("tweedie", amount ~ z + (1 | g), family = tweedie)
say("student_t", heavy ~ x + z + (1 | g), family = t_family)
say("beta_binomial", cbind(successes, trials - successes) ~ z + (1 | g), family = betabinomial)
say("spread", grouped_spread ~ x + (1 | g), dispformula = ~z)

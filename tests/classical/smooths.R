# The figures of test_smooths.py: Rscript tests/classical/smooths.R
suppressMessages(library(mgcv))
options(digits = 7)
i <- 1:300
d <- data.frame(x = (i * 0.7548776662) %% 1, z = (i * 0.5698402910) %% 1, g = factor(letters[i %% 3 + 1]))
u <- (i^2 * 0.6180339887) %% 1
eta <- 0.5 * sin(6 * d$x) + 0.2 * (d$g == "b")
d$y <- eta + qnorm(u)
d$count <- qpois(u, exp(eta))
d$site <- factor(i %% 25)
d$shifted <- d$y + sin(i %% 25)
show <- function(formula, family = gaussian) {
  m <- gam(formula, family, d, method = "REML")
  print(summary(m)$s.table)
  print(summary(m)$pTerms.table)
  print(c(loglik = logLik(m), edf = sum(m$edf), se = sqrt(m$Vp[1, 1]), deviance = deviance(m), hat = m$hat[1]))
}
show(y ~ g + s(x, bs = "cr") + s(z, bs = "cr"))
show(count ~ g + s(x, bs = "cr") + s(z, bs = "cr"), poisson)
show(y ~ g + s(x, bs = "cr", by = g))
show(y ~ g + s(x, bs = "cc"))
show(shifted ~ g + s(x, bs = "cr") + s(site, bs = "re"))

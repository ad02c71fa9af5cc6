# The figures in test_wrapped_fits.py.
library(glmmTMB)
library(survival)
i <- 1:120
u <- function(k) (i * i * sqrt(k)) %% 1
d <- data.frame(x = 2 * u(2) - 1, m = 3 + i %% 6, f = 1 + i %% 3, keep = u(3) > 0.3)
d$count <- qnbinom(u(5), size = 2, mu = exp(1 + 0.6 * d$x)) * d$keep
d$wins <- qbinom(u(5), d$m, plogis(0.3 + d$x)) * d$keep
d$share <- qbeta(u(5), 2 + d$x, 3) * d$keep
d$time <- qweibull(u(5), 1.5, exp(0.5 * d$x))
d$amount <- d$time * d$keep
show <- function(coef, cov, fit) cat(round(c(coef, sqrt(diag(cov))[seq_along(coef)], logLik(fit)), 5), "\n", sep = ", ")
tmb <- function(..., data = d) {
  fit <- glmmTMB(..., data = data)
  show(fixef(fit)$cond, vcov(fit)$cond, fit)
}
life <- function(...) {
  fit <- survreg(..., data = d)
  show(coef(fit), vcov(fit), fit)
}
tmb(count ~ x, ziformula = ~1, family = poisson)
tmb(count ~ x, ziformula = ~x, dispformula = ~x, family = nbinom2, data = d[rep(i, d$f), ])
tmb(cbind(wins, m - wins) ~ x, ziformula = ~x, family = binomial)
tmb(count ~ x, ziformula = ~x, family = truncated_nbinom2)
tmb(amount ~ x, ziformula = ~1, dispformula = ~x, family = ziGamma("log"))
tmb(share ~ x, ziformula = ~1, dispformula = ~x, family = beta_family)
tmb(count ~ x, family = truncated_poisson, data = d[d$count > 0, ])
tmb(time ~ x, dispformula = ~ x + offset(-log(m))) # in glmmTMB 1.1, this formula is of the log variance
life(Surv(time, keep) ~ x, dist = "weibull")
life(Surv(time, keep) ~ x, dist = "lognormal")
life(Surv(ifelse(time <= 0.4, NA, pmin(time, 1.5)), ifelse(time >= 1.5, NA, pmax(time, 0.4)), type = "interval2") ~ x,
  dist = "t", parms = 4)

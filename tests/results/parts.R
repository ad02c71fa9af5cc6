# Prints the figures that test_parts.py quotes: Rscript tests/results/parts.R
suppressPackageStartupMessages({
  library(emmeans)
  library(glmmTMB)
  library(mgcv)
  library(survival)
})
say <- function(name, ...) cat(name, ": [", paste(sprintf("%.6g", unlist(list(...))), collapse = ", "), "]\n", sep = "")

# The tests' DATA. Squares modulo a prime stand in for random numbers, so that both languages get the same.
uniform <- function(i, salt) ((salt * i * i + 101 * i + 7 * salt) %% 1009 + 0.5) / 1009
i <- 1:300
d <- data.frame(g = i %% 15, x = qnorm(uniform(i, 37)), z = uniform(i, 61), f = letters[1 + floor(3 * uniform(i, 411))])
eta <- 0.8 + 0.4 * d$x + 0.3 * (d$f == "b") + 0.5 * qnorm(uniform(d$g + 1, 211))
present <- uniform(i, 71) > plogis(-1.5 + 1.5 * d$z + qnorm(uniform(d$g + 1, 307)))
life <- qweibull(uniform(i, 53), 1.5, exp(eta))
d <- transform(d,
  k = present * qnbinom(uniform(i, 89), 4, mu = exp(eta)), y = eta + exp(d$z - 1) * qnorm(uniform(i, 53)),
  time = pmin(life, 8 * uniform(i, 131)), seen = life <= 8 * uniform(i, 131), w = sin(6 * d$z) + 0.3 * (d$f == "b") + qnorm(uniform(i, 53)) / 2
)
new <- data.frame(x = c(-1, 1), z = c(0.2, 0.9), f = c("a", "b"), g = c(3, 8))
both <- function(name, m, type, ...) say(name, predict(m, new, type = type, se.fit = TRUE, ...))

m <- glmmTMB(k ~ x + f, d, nbinom2, ziformula = ~z)
both("inflated", m, "response")
both("inflated zero", m, "zlink")
m <- glmmTMB(k ~ x + f, d, truncated_nbinom2, ziformula = ~z)
both("hurdle", m, "response")
m <- glmmTMB(k ~ x + f + (1 | g), d, poisson, ziformula = ~ z + (1 | g))
both("grouped", m, "response")
# re.form = NA keeps the effects on zero, so this is the delta method on glmmTMB's estimates.
at_zero <- function(b) exp(cbind(1, new$x, new$f == "b", 0) %*% b[1:4]) * plogis(-b[5] - b[6] * new$z)
b <- unlist(fixef(m))[1:6]
J <- numDeriv::jacobian(at_zero, b)
say("grouped at zero", at_zero(b), sqrt(diag(J %*% vcov(m, full = TRUE)[1:6, 1:6] %*% t(J))))
both("grouped zero", m, "zlink")
m <- glmmTMB(y ~ x + f, d, dispformula = ~z)
say("pairs", summary(contrast(emmeans(m, ~f, df = Inf), "revpairwise"))[c("estimate", "SE", "p.value")])

for (dist in c("weibull", "lognormal")) {
  m <- survreg(Surv(time, seen) ~ x + f, d, dist = dist)
  both(dist, m, "quantile", p = 0.3)
}
late <- transform(d, entry = round(z, 1), time = ceiling(10 * time) / 10)
late <- late[late$time > late$entry, ]
say("Kaplan-Meier", summary(survfit(Surv(entry, time, seen) ~ 1, late, weights = 1 + g %% 2), times = c(0.5, 1, 2, 5))$surv)

m <- gam(w ~ f + s(z, bs = "cr"), data = d, method = "REML")
both("smooth", m, "response")
ends <- predict(m, data.frame(f = "a", z = range(d$z)), type = "terms", se.fit = TRUE)
say("partial", ends$fit[, 2], ends$se.fit[, 2])
means <- emmeans(m, ~z, at = list(z = c(0.25, 0.75)))
say("along", summary(contrast(means, "revpairwise"))[c("estimate", "SE", "df")])
say("slope", summary(emtrends(m, ~1, "z", at = list(z = 0.5), delta.var = 1e-6))[2:3])

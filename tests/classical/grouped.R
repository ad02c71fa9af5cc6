# Prints the figures that test_grouped.py quotes: Rscript tests/classical/grouped.R
# It needs lmerTest and glmmTMB, which Debian has as r-cran-lmertest and r-cran-glmmtmb.
suppressPackageStartupMessages({
  library(lmerTest)
  library(glmmTMB)
})
say <- function(name, ...) cat(name, ": [", paste(sprintf("%.7g", unlist(list(...))), collapse = ", "), "]\n", sep = "")

# The tests' DATA. Squares modulo a prime stand in for random numbers, so that both languages get the same.
uniform <- function(i, salt) ((salt * i * i + 101 * i + 7 * salt) %% 1009 + 0.5) / 1009
i <- 1:90
g <- rep(1:12, c(3, 4, 5, 6, 7, 7, 8, 8, 9, 10, 11, 12))
d <- data.frame(
  g = g, h = i %% 5, x = qnorm(uniform(i, 37)), f = c("a", "b", "c")[g %% 3 + 1], w = 1 + i %% 3,
  e = c("p", "q", "r")[1 + floor(3 * uniform(i, 411))]
)
eta <- qnorm(uniform(g, 211)) + (0.5 + 0.6 * qnorm(uniform(g, 307))) * d$x + 0.4 * (d$f == "b")
d <- transform(d,
  y = eta + qnorm(uniform(i, 53)), b = 1 * (uniform(i, 71) < plogis(2 * eta)), k = qpois(uniform(i, 89), exp(0.5 + eta / 2))
)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
linear <- function(formula, ...) do.call("lmer", list(formula, d, control = tight, ...))

for (reml in c(TRUE, FALSE)) {
  cat("# REML", reml, "\n")
  m <- linear(y ~ x + f + e + (x | g), REML = reml, weights = d$w)
  say("df", coef(summary(m))[, "df"])
  say("p", coef(summary(m))[, "Pr(>|t|)"])
  say("figures", logLik(m), AIC(m), BIC(m), sigma(m)^2)
  say("residuals", residuals(m, "response")[5], residuals(m, "pearson")[5])
  say("anova", drop1(m)[, c("F value", "DenDF", "Pr(>F)")])
}
cat("# f and e together\n")
say("F", contest(linear(y ~ x + f + e + (x | g), weights = d$w), diag(6)[3:6, ])[c("F value", "DenDF", "Pr(>F)")])

cat("# ML: no group, intercepts, uncorrelated slopes, correlated slopes\n")
terms <- c("(1 | g)", "(x || g)", "(x | g)")
say("loglik", logLik(lm(y ~ x, d)), lapply(terms, function(own) logLik(linear(paste("y ~ x +", own), REML = FALSE))))

cat("# binary, 25 nodes: all terms, without x, without f\n")
exact <- function(formula) glmer(formula, d, binomial, nAGQ = 25, control = glmerControl(tolPwrss = 1e-12))
say("loglik", lapply(c(b ~ x + f + (1 | g), b ~ f + (1 | g), b ~ x + (1 | g)), function(own) logLik(exact(own))))
cat("# binary, Laplace: all terms, without x, without f\n")
say("loglik", lapply(c(b ~ x + f + (1 | g), b ~ f + (1 | g), b ~ x + (1 | g)), function(own) logLik(glmmTMB(own, d, binomial))))

cat("# counts, Laplace\n")
m <- glmer(k ~ x + (1 | g), d, poisson, control = glmerControl(tolPwrss = 1e-12))
say("figures", logLik(m), AIC(m), BIC(m))
say("residuals", lapply(c("deviance", "pearson", "response", "working"), function(kind) residuals(m, kind)[5]))

cat("# a known theta: se of x, AIC, and the test of e\n")
m <- glm(k ~ x + e, MASS::negative.binomial(3), d, control = glm.control(1e-12))
say("figures", coef(summary(m, dispersion = 1))["x", 2], AIC(m), deviance(update(m, ~ . - e)) - deviance(m))

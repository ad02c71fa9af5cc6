# Prints the figures that the tests quote from R: Rscript tests/classical/figures.R
# It needs MASS, sandwich and brglm2, which Debian has as r-cran-mass, r-cran-sandwich and r-cran-brglm2.
suppressPackageStartupMessages({
  library(MASS)
  library(sandwich)
  library(brglm2)
})
options(warn = -1)

say <- function(name, ...) cat(name, ": [", paste(sprintf("%.8g", unlist(list(...))), collapse = ", "), "]\n", sep = "")
heading <- function(text) cat("\n#", text, "\n")
se <- function(covariance) sqrt(diag(covariance))
tight <- glm.control(epsilon = 1e-14, maxit = 500)
fit <- function(formula, family, data = d, ...) {
  do.call("glm", list(formula, family = family, data = data, control = tight, ...))
}

# samples.small_table(), with the columns that single tests add
d <- data.frame(
  x = 1:12, g = rep(c("a", "b", "c"), 4),
  k = c(2, 1, 5, 3, 4, 9, 4, 7, 14, 9, 8, 21), t = c(1, 2, 1, 3, 2, 4, 1, 2, 5, 3, 2, 4),
  b = c(0, 0, 1, 0, 0, 1, 1, 0, 0, 1, 1, 1), w = c(1, 2, 1, 3, 1, 2, 1, 1, 2, 1, 3, 1),
  z = c(2.1, 2.9, 4.4, 4.2, 6.3, 7.9, 7.1, 9.6, 12.2, 10.4, 13.5, 17.0),
  n = c(0, 5, 1, 9, 2, 14, 3, 25, 6, 4, 41, 12), o = factor(c(1, 1, 2, 1, 3, 2, 1, 2, 3, 3, 2, 3))
)
d <- transform(d, m = k + 3 * t, s = 1 * (x > 6), k0 = k * (g != "b"), share = z / 20, unit = (x - 1) %/% 3)

# The limits of the profile interval for x, by root finding: confint() interpolates, and so has fewer digits.
profile_of_x <- function(model) {
  X <- model.matrix(model)
  rest <- X[, colnames(X) != "x"]
  shift <- if (is.null(model$offset)) 0 else model$offset
  excess <- function(slope) {
    deviance <- function(coef) {
      mean <- model$family$linkinv(drop(rest %*% coef) + slope * X[, "x"] + shift)
      sum(model$family$dev.resids(model$y, mean, model$prior.weights))
    }
    best <- optim(coef(model)[colnames(rest)], deviance, control = list(reltol = 1e-15, maxit = 5000))
    (best$value - model$deviance) / summary(model)$dispersion - qchisq(0.95, 1)
  }
  reach <- 3 * se(vcov(model))[["x"]]
  sapply(c(-1, 1), function(side) uniroot(excess, coef(model)[["x"]] + c(0, side * reach), tol = 1e-10)$root)
}

test_of <- function(small, large) {
  if (inherits(large, "negbin")) {
    return(anova(small, large)[2, "Pr(Chi)"])
  }
  table <- anova(small, large, test = if (summary(large)$dispersion == 1) "LRT" else "F")
  table[2, ncol(table)]
}

models <- list(
  normal = function(terms) fit(reformulate(terms, "z"), gaussian, weights = d$w),
  normal_log = function(terms) fit(reformulate(terms, "z"), gaussian("log")),
  probit = function(terms) fit(reformulate(terms, "b"), binomial("probit")),
  binomial = function(terms) fit(reformulate(terms, "cbind(k, m - k)"), binomial),
  poisson = function(terms) fit(reformulate(c(terms, "offset(log(t))"), "k"), poisson),
  quasi = function(terms) fit(reformulate(terms, "n"), quasipoisson),
  negative_binomial = function(terms) glm.nb(reformulate(terms, "n"), d, control = glm.control(1e-12, 100)),
  gamma = function(terms) fit(reformulate(terms, "z"), Gamma("log"), weights = d$w),
  inverse_gaussian = function(terms) fit(reformulate(terms, "z"), inverse.gaussian("log"))
)
for (name in names(models)) {
  heading(paste("classical/test_against_r.py:", name))
  m <- models[[name]](c("x", "g"))
  smaller <- lapply(c("g", "x"), models[[name]])
  say("se", se(vcov(m)))
  say("figures", m$deviance, m$null.deviance, summary(m)$dispersion)
  say("residuals", sapply(c("deviance", "pearson", "response", "working"), function(kind) residuals(m, kind)[5]))
  say("influence", hatvalues(m)[5], cooks.distance(m)[5])
  say("anova", sapply(smaller, deviance), sapply(smaller, test_of, m))
  say("confint", profile_of_x(m))
  say("sandwich", se(sandwich(m)))
  say("clustered", se(vcovCL(m, d$t, type = "HC0")))
}

heading("classical/test_against_r.py")
m <- models$negative_binomial(c("x", "g"))
say("negative binomial criteria", logLik(m), AIC(m), BIC(m))
say("negative binomial test", anova(models$negative_binomial("x"), m)[2, c("LR stat.", "Pr(Chi)")])
say("null deviance with no intercept", fit(k ~ 0 + g, poisson)$null.deviance)
for (kind in c("prediction", "confidence")) say(kind, t(predict(lm(z ~ x, d), list(x = c(2, 20)), interval = kind)[, -1]))
say("weighted prediction", predict(lm(z ~ x, d, weights = w), data.frame(x = 2), interval = "prediction", weights = 3)[, -1])
m <- fit(k ~ x, quasipoisson, weights = d$w / mean(d$w))
say("sampling weights", coef(m), se(sandwich(m)), se(vcovCL(m, d$t, type = "HC0")))
say("sampling weights, rows", m$deviance, residuals(m, "pearson")[2], hatvalues(m)[2])
m <- polr(o ~ x, d, Hess = TRUE)
say("ordinal profile", suppressMessages(confint(m)))
say("ordinal", drop1(m, test = "Chisq")["x", "LRT"], m$deviance, polr(o ~ 1, d)$deviance)
m <- glm(b ~ x, binomial, d, method = "brglmFit", type = "AS_mean", epsilon = 1e-12)
say("firth", coef(m), hatvalues(m)[5])
say("wilks", anova(lm(cbind(z, k, n) ~ x + C(o), d), lm(cbind(z, k, n) ~ x + C(o) + factor(unit), d), test = "Wilks")[2, 5:8])
mortality <- data.frame(
  age = 45:89,
  n = c(
    237, 435, 272, 845, 344, 329, 783, 708, 590, 481, 378, 476, 454, 557, 668, 452, 690, 868, 598, 762, 780,
    415, 703, 678, 286, 341, 593, 207, 519, 734, 513, 713, 516, 409, 464, 853, 827, 631, 833, 656, 742, 271,
    587, 654, 761
  ),
  dead = c(
    1, 3, 1, 7, 4, 0, 9, 14, 8, 4, 7, 4, 7, 14, 10, 7, 11, 12, 17, 18, 21, 14, 18, 28, 9, 17, 35, 11, 36, 44,
    48, 50, 51, 51, 35, 97, 92, 81, 111, 90, 129, 57, 98, 131, 181
  )
)
m <- fit(cbind(dead, n - dead) ~ age, binomial("log"), mortality, start = c(-9, 0.08))
say("risk ratio", coef(m), se(vcov(m)), m$deviance)
m <- fit(cbind(k, m - k) ~ x, binomial("identity"), start = c(0.3, 0.02))
say("risk difference", coef(m), se(vcov(m)), m$deviance)

heading("classical/test_quasi.py")
quasi <- list(
  amounts = function(terms) fit(reformulate(terms, "z"), quasipoisson),
  successes = function(terms) fit(reformulate(terms, "cbind(z, 2 * m - z)"), quasibinomial),
  shares = function(terms) fit(reformulate(terms, "share"), quasibinomial)
)
for (name in names(quasi)) {
  m <- quasi[[name]]("x")
  say(paste(name, "coef"), coef(m))
  say(paste(name, "errors"), se(vcov(m)), se(sandwich(m)), se(vcovCL(m, d$unit, type = "HC0")))
  say(paste(name, "figures"), m$deviance, m$null.deviance, test_of(quasi[[name]]("1"), m))
}

heading("test_field_cases.py, cli/ and families/test_hard_data.py")
m <- fit(k ~ x, poisson)
say("poisson", coef(m), se(vcov(m)), predict(m, list(x = c(2, 4)), type = "response"))
say("poisson with groups", coef(fit(k ~ x + g, poisson)), coef(fit(k ~ g, poisson)))
m <- fit(k ~ x + offset(log(t)), poisson)
say("exposure", coef(m), m$deviance, m$null.deviance, coef(m)[["x"]] * mean(fitted(m)))
say("logistic", coef(fit(b ~ x, binomial)))
m <- lm(z ~ x, d)
say("linear", coef(m), se(vcov(m)), sqrt(mean(residuals(m)^2)), sigma(m))
m <- lm(z ~ x, d, weights = w)
say("weights", coef(m), se(vcov(m)), se(vcov(lm(z ~ x, d[rep(1:12, d$w), ]))))
m <- models$negative_binomial("x")
say("negative binomial", coef(m), m$theta, logLik(m))
m <- fit(z ~ x, Gamma("log"))
say("gamma", coef(fit(z ~ x, Gamma)), coef(m), gamma.shape(m, eps.max = 1e-10)$alpha)

heading("priors/test_weak.py")
clotting <- data.frame(u = c(5, 10, 15, 20, 30, 40, 60, 80, 100), y = c(118, 58, 42, 35, 27, 25, 21, 19, 18))
say("shape", gamma.shape(fit(y ~ log(u), Gamma, clotting))$alpha)

heading("optimize/test_jeffreys.py")
jeffreys <- function(formula, family, ...) {
  m <- glm(formula, family, d, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-11, maxit = 2000, ...)
  say(paste(deparse(formula), m$family$family, m$family$link), coef(m))
}
for (formula in c(b ~ x + g, s ~ x)) for (link in c("logit", "probit", "cloglog")) jeffreys(formula, binomial(link))
jeffreys(cbind(k, t) ~ x, binomial)
jeffreys(k0 ~ x + g + offset(log(t)), poisson)
for (link in c("sqrt", "identity")) jeffreys(k ~ x, poisson(link))
jeffreys(z ~ x, Gamma("log"))
jeffreys(z ~ x, gaussian)
say("softmax", coef(brmultinom(factor(g) ~ x + s, d, ref = 3, type = "AS_mean", epsilon = 1e-11)))

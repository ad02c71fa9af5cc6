# The figures of test_parts.py: Rscript tests/classical/parts.R
suppressMessages({library(glmmTMB); library(survival); library(sandwich); library(survey)})
options(digits = 9)
i <- 1:240
d <- data.frame(x = sin(i), z = cos(i^2), g = letters[i %% 3 + 1], firm = i %% 20, w = 1 + i %% 4)
u <- (i * 0.6180339887) %% 1
v <- (i * 0.4142135624) %% 1
d$y <- 1 + d$x + exp(0.5 * d$z) * qnorm(u)
d$count <- qnbinom(u, 4, mu = exp(1.2 + 0.5 * d$x)) * (v > plogis(-1 + d$z))
d$floored <- pmax(d$y, 0.5)
d$region <- d$firm %/% 4

spread <- glmmTMB(y ~ x + g, d, dispformula = ~z)
print(c(logLik(spread), AIC(spread), BIC(spread)))
print(drop1(spread, test = "Chisq"), digits = 9)
print(anova(glmmTMB(y ~ x + g, d), spread), digits = 9)
print(confint(spread, method = "uniroot", parm = 2))

inflated <- glmmTMB(count ~ x, d, family = nbinom2)
inflated <- update(inflated, ziformula = ~1)
print(summary(inflated$sdr, "fixed"))
print(c(logLik(inflated), logLik(update(inflated, family = poisson)), logLik(update(inflated, ziformula = ~0))))

tobit <- survreg(Surv(floored, floored > 0.5, type = "left") ~ x + z, d, dist = "gaussian")
print(sqrt(diag(vcov(tobit))))
print(sqrt(diag(sandwich(tobit))))
print(sqrt(diag(vcovCL(tobit, d$firm, type = "HC0"))))
design <- svydesign(~firm, strata = ~region, weights = ~w, data = d)
print(SE(svysurvreg(Surv(floored, floored > 0.5, type = "left") ~ x + z, design, dist = "gaussian")))
# A hurdle's part for zeros is a logistic regression.
print(sqrt(diag(vcovCL(glm(count == 0 ~ z, binomial, d, epsilon = 1e-14), ~firm, type = "HC0"))))
print(sqrt(diag(vcovHC(glm(count == 0 ~ z, binomial, d, epsilon = 1e-14), "HC3"))))

d$uneven <- 1 + d$x + exp(0.5 * sin(d$firm)) * qnorm(u) + cos(2 * d$firm)
grouped <- glmmTMB(uneven ~ x + (1 | firm), d, dispformula = ~z)
print(c(logLik(grouped), logLik(update(grouped, dispformula = ~1)), logLik(update(grouped, . ~ x))))

# The figures of test_designs.py: Rscript tests/classical/designs.R
library(sandwich)
suppressMessages(library(survey))
i <- 1:120
d <- data.frame(firm = (i - 1) %/% 8, year = (i - 1) %% 8, x = sin(i) + cos(3 * ((i - 1) %/% 8)), z = cos(i^2))
d$y <- d$x + sin(5 * d$firm) * (1 + d$x) + cos(2 * d$year) * (1 + d$z) + sin(i^2 / 3)
d$count <- floor(exp(1 + d$y / 3))
d$w <- 1 + i %% 5
d$region <- d$firm %/% 3
d$unit <- d$firm %% 3
d$gappy <- ifelse(d$firm == 4 | i %% 11 == 0, NA, d$z)
show <- function(name, V) cat(name, format(sqrt(diag(V))[1:3], digits = 9), "\n")
linear <- lm(y ~ x + z, d)
counts <- glm(count ~ x + z, poisson, d, epsilon = 1e-14)
show("normal, two-way", vcovCL(linear, ~ firm + year, type = "HC0"))
show("poisson, two-way", vcovCL(counts, ~ firm + year, type = "HC0"))
show("with dummies", vcovCL(lm(y ~ x + z + factor(firm) + factor(year), d), ~ firm + year, type = "HC0")[1:3, 1:3])
show("normal, HC3", vcovHC(linear, "HC3"))
show("poisson, HC3", vcovHC(counts, "HC3"))
show("normal, clustered HC3", vcovCL(linear, ~firm, type = "HC3"))
show("normal, two-way HC3", vcovCL(linear, ~ firm + year, type = "HC3"))
units <- svydesign(~unit, strata = ~region, weights = ~w, data = d, nest = TRUE)
rows <- svydesign(~1, strata = ~region, weights = ~w, data = d)
for (design in list(units, rows)) for (formula in c(count ~ x + z, count ~ x + gappy)) {
  m <- svyglm(formula, design, family = quasipoisson, epsilon = 1e-14)
  show(paste("survey, df", degf(m$survey.design)), vcov(m))
}
print(unlist(regTermTest(svyglm(count ~ x + z, units, family = quasipoisson, epsilon = 1e-14), ~ x + z, df = 10)[c("Ftest", "p")]), digits = 9)
print(anova(lm(y ~ 0 + I(x + z), d), linear), digits = 9)
mixed <- lmerTest::lmer(y ~ x + z + (1 | firm), d)
print(lmerTest::contest(mixed, rbind(c(1, 0, 0), c(0, 1, -1))), digits = 9)

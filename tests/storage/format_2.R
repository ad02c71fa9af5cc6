# The figures of test_format_2.py. Run it from the repository's root.
library(lmerTest)
data <- read.csv("bayesglm/datasets/grunfeld.csv")
data$decade <- (data$year - 1945) / 10
data$period <- factor(data$year %/% 5)
tight <- lmerControl(optCtrl = list(xtol_abs = 1e-12, ftol_abs = 1e-12))
fit <- lmer(log(invest) ~ scale(value) + decade + (decade | firm) + (1 | firm:period), data, control = tight)
print(coef(summary(fit)), digits = 7)
print(VarCorr(fit), digits = 7)
print(c(logLik(fit), logLik(update(fit, REML = FALSE))), digits = 9)
print(ranef(fit)$firm["IBM", ], digits = 7)
print(ranef(fit)$`firm:period`["IBM:388", ], digits = 7)
print(residuals(fit)[c(1, 220)], digits = 7)
print(predict(fit, data.frame(firm = "IBM", period = "388", value = 1000, decade = 1)), digits = 7)

fit <- glmer(I(invest > value / 10) ~ decade + (1 | firm), data, binomial, nAGQ = 25)
print(coef(summary(fit)), digits = 7)
print(VarCorr(fit), digits = 7)
print(logLik(fit), digits = 9)
print(predict(fit, data.frame(firm = "IBM", decade = 1), type = "response"), digits = 7)

# After structured.table().to_csv("structured.csv") in Python:
data <- read.csv("structured.csv", stringsAsFactors = TRUE)
fit <- mgcv::gam(y ~ f + s(x, by = f, k = 6, bs = "cr"), data = data, method = "REML")
print(predict(fit, data.frame(x = c(-1, 0.5, 3), f = c("p", "q", "p"))))
print(summary(fit)$edf)

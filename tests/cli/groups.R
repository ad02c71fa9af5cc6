# The figures of test_groups.py. Run it from the repository's root.
library(lmerTest)
data <- read.csv("bayesglm/datasets/grunfeld.csv")
data$decade <- (data$year - 1945) / 10
fit <- lmer(log(invest) ~ log(value) + decade + (decade | firm), data)
print(coef(summary(fit)), digits = 7)
print(VarCorr(fit), digits = 7)
print(c(logLik(fit), logLik(update(fit, REML = FALSE))), digits = 9)
new <- data.frame(firm = "IBM", value = 1000, decade = 1)
print(c(predict(fit, new), predict(fit, new, re.form = NA)), digits = 7)
for (nodes in c(1, 15)) {
  print(logLik(glmer(I(invest > value / 10) ~ decade + (1 | firm), data, binomial, nAGQ = nodes)), digits = 9)
}

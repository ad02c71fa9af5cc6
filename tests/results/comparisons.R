# Prints the figures that test_comparisons.py quotes: Rscript tests/results/comparisons.R
suppressPackageStartupMessages({
  library(emmeans)
  library(lmerTest)
})
say <- function(name, ...) cat(name, ": [", paste(sprintf("%.6g", unlist(list(...))), collapse = ", "), "]\n", sep = "")
show <- function(name, contrasts, ...) {
  table <- summary(contrasts, infer = TRUE, ...)
  say(name, table[nrow(table) - 1:0, ncol(table) - c(6, 5, 3, 2, 4, 0)]) # estimate, se, lower, upper, df, p
}

# The tests' DATA. Squares modulo a prime stand in for random numbers, so that both languages get the same.
uniform <- function(i, salt) ((salt * i * i + 101 * i + 7 * salt) %% 1009 + 0.5) / 1009
i <- 1:120
g <- 1 + floor(15 * uniform(i, 97))
d <- data.frame(
  g = g, x = qnorm(uniform(i, 37)), f = letters[1 + g %% 4], e = c("p", "q", "r")[1 + floor(3 * uniform(i, 411))]
)
eta <- 0.5 * qnorm(uniform(g, 211)) + (0.3 + 0.4 * (d$e == "r")) * d$x + 0.3 * (g %% 4) + 0.5 * (d$e == "q")
d <- transform(d, y = eta + qnorm(uniform(i, 53)), b = 1 * (uniform(i, 71) < plogis(eta - 0.5)))

m <- lm(y ~ f * e, d)
means <- emmeans(m, ~ f | e)
show("tukey", contrast(means, "revpairwise"), adjust = "tukey")
show("holm", contrast(means, "revpairwise"), adjust = "holm")
show("consecutive", contrast(means, "consec"), adjust = "none")
show("across", contrast(emmeans(m, ~ f * e), interaction = "trt.vs.ctrl"), adjust = "none")
show("slopes", contrast(emtrends(lm(y ~ x * e, d), ~e, "x"), "revpairwise"), adjust = "tukey")

m <- lmer(y ~ x + f + e + (1 | g), d, control = lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10)))
show("between", contrast(emmeans(m, ~f, lmer.df = "satterthwaite"), "revpairwise"), adjust = "tukey")
show("within", contrast(emmeans(m, ~e, lmer.df = "satterthwaite"), "revpairwise"), adjust = "holm")

m <- glm(b ~ e + f, binomial, d, control = list(epsilon = 1e-14))
risks <- emmeans(regrid(ref_grid(m)), ~e, weights = "proportional")
show("odds", contrast(regrid(risks, "logit"), "revpairwise"), adjust = "tukey")

# The figures in test_smooths.py, on its data.
library(mgcv)
library(splines)
i <- 1:60
d <- data.frame(x = (i * 0.6180339887) %% 1, z = ((i * 0.4142135624) %% 1)^2)
d$y <- sin(6 * d$x) + d$z * d$x + cos(i * i) / 3
new <- data.frame(x = c(-0.2, 0.3, 0.75, 1.3), z = c(0.1, 0.5, 0.2, 0.9))
show <- function(values) cat(sprintf("%.7f", values), "\n", sep = ", ")

# With its penalty held so high or so low, a fit depends on the basis alone.
show(predict(gam(y ~ s(x, bs = "cr", k = 6, fx = TRUE), data = d), new))
show(predict(gam(y ~ s(x, bs = "cc", k = 6, fx = TRUE), data = d), new))
show(predict(gam(y ~ s(x, bs = "cc", k = 6, fx = TRUE), data = d, knots = list(x = c(0, 1))), new))
show(predict(gam(y ~ te(x, z, bs = "cr", k = 4, fx = TRUE), data = d), new))
show(predict(gam(y ~ s(x, bs = "cr", k = 6, by = z, fx = TRUE), data = d), new))
fit <- lm(y ~ ns(x, df = 4), d)
show(coef(fit))
show(predict(fit, new))
show(coef(lm(y ~ ns(x, knots = c(0.2, 0.6)), d)))
fit <- gam(y ~ t2(x, z, bs = "cr", k = 5), data = d, method = "REML")
show(c(sum(fit$edf) - 1, unlist(predict(fit, new, se.fit = TRUE))))

# Reads a job from r.py on each line, and answers with a line of JSON.
suppressPackageStartupMessages(library(mgcv))

timed <- function(call) {
  gc()
  start <- Sys.time()
  value <- call
  list(seconds = as.numeric(Sys.time() - start, units = "secs"), value = value)
}

family_of <- function(job) {
  switch(job$family,
    normal = gaussian(),
    bernoulli = binomial(if (is.null(job$link)) "logit" else job$link),
    poisson = ,
    zero_inflated_poisson = poisson(),
    gamma = Gamma(job$link),
    negative_binomial = rstanarm::neg_binomial_2(),
    hurdle_negative_binomial = glmmTMB::truncated_nbinom2()
  )
}

formula_of <- function(left, right, otherwise) {
  as.formula(paste(left, "~", if (is.null(right)) otherwise else right), env = globalenv())
}

by_row <- function(values, job, end = "") {
  setNames(as.numeric(values)[1:job$CHECKED_ROWS], paste0("row", 1:job$CHECKED_ROWS, end))
}

# Calls hold no data and no frame of this script, so that a saved model is no larger than a user's.
fit <- function(job) {
  model <- formula_of("y", job$terms$y)
  family <- family_of(job)
  lifetime <- formula_of(sprintf("survival::Surv(y, %s)", toString(job$event)), job$terms$y)
  call <- switch(job$peer,
    lme4 = if (job$family == "normal") {
      bquote(lme4::lmer(.(model), rows, REML = FALSE, control = lme4::lmerControl(calc.derivs = FALSE)))
    } else {
      bquote(lme4::glmer(.(model), rows, .(family),
        nAGQ = .(job$quadrature), control = lme4::glmerControl("nloptwrap", calc.derivs = FALSE)
      ))
    },
    glmmTMB = bquote(glmmTMB::glmmTMB(.(model), rows, .(family),
      ziformula = .(formula_of("", job$terms$zero, "0")), dispformula = .(formula_of("", job$terms$sigma, "1"))
    )),
    gam = bquote(gam(.(model), .(family), rows, method = "REML")),
    bam = bquote(bam(.(model), .(family), rows, discrete = TRUE)),
    survreg = bquote(survival::survreg(.(lifetime), rows, dist = .(job$family)))
  )
  result <- eval(call, globalenv())
  vcov(result)
  result
}

group_sds <- function(covariances) {
  unlist(lapply(covariances, attr, "stddev"))
}

run_fit <- function(job) {
  run <- timed(fit(job))
  model <- run$value
  prefixed <- function(prefix, values) if (length(values)) setNames(values, paste(prefix, names(values)))
  estimates <- switch(job$peer,
    lme4 = c(lme4::fixef(model), prefixed("sd", group_sds(lme4::VarCorr(model)))),
    glmmTMB = with(glmmTMB::fixef(model), {
      c(cond, prefixed("zero", zi), prefixed("sd", group_sds(glmmTMB::VarCorr(model)$cond)))
    }),
    survreg = coef(model),
    # bam centres a smooth in its own way, which moves the intercept alone.
    c(coef(model)[1:model$nsdf][-1], by_row(fitted(model), job))
  )
  converged <- switch(job$peer,
    lme4 = model@optinfo$conv$opt == 0,
    glmmTMB = model$fit$convergence == 0 && model$sdr$pdHess,
    gam = model$converged,
    TRUE
  )
  list(seconds = run$seconds, converged = converged, estimates = as.list(estimates))
}

run_use <- function(job) {
  model <- fit(job)
  path <- file.path(job$folder, "model.rds")
  if (job$call == "load") saveRDS(model, path)
  run <- timed(switch(job$call,
    predict = predict(model, rows),
    interval = with(predict(model, rows, se.fit = TRUE), cbind(fit - 1.96 * se.fit, fit + 1.96 * se.fit)),
    effects = confint(pairs(emmeans::emmeans(model, job$focus, lmer.df = "asymptotic"), reverse = TRUE)),
    save = saveRDS(model, path),
    load = readRDS(path)
  ))
  estimates <- switch(job$call,
    interval = c(by_row(run$value[, 1], job, "lower"), by_row(run$value[, 2], job, "upper")),
    effects = c(effect = run$value$estimate),
    by_row(predict(model, rows), job)
  )
  list(seconds = run$seconds, converged = TRUE, estimates = as.list(estimates))
}

stan_priors <- function(job, model) {
  if (job$priors == "flat") {
    return(list(prior = NULL, prior_intercept = NULL, QR = !grepl("s(", job$terms$y, fixed = TRUE)))
  }
  X <- model.matrix(model, rows)[, -1]
  if (job$priors == "weak") {
    change <- apply(X, 2, function(x) if (length(unique(x)) == 2) diff(range(x)) else 2 * sd(x))
    return(list(
      prior = rstanarm::student_t(7, 0, 5 / change), prior_intercept = rstanarm::student_t(7, qlogis(mean(rows$y)), 5)
    ))
  }
  global <- job$HORSESHOE_EFFECTS / max(1, ncol(X) - job$HORSESHOE_EFFECTS) / sqrt(nrow(X))
  list(prior = rstanarm::hs(global_scale = global, slab_df = 4, slab_scale = 2 * sd(rows$y)), prior_intercept = NULL)
}

run_sample <- function(job) {
  suppressPackageStartupMessages(library(rstanarm))
  model <- formula_of("y", job$terms$y)
  smooth <- grepl("s(", job$terms$y, fixed = TRUE)
  grouped <- grepl("|", job$terms$y, fixed = TRUE)
  warmup <- min(500, job$draws)
  options <- c(
    list(model, data = quote(rows), family = family_of(job), chains = job$CHAINS, cores = job$CORES, seed = job$SEED),
    list(warmup = warmup, iter = warmup + job$draws, refresh = 0),
    stan_priors(job, model),
    if (grouped) list(prior_covariance = decov(scale = 2.5)),
    if (smooth) list(prior_smooth = student_t(3, 0, 25)),
    if (!smooth && !grouped) list(mean_PPD = FALSE)
  )
  run <- timed(do.call(if (smooth) "stan_gamm4" else if (grouped) "stan_glmer" else "stan_glm", options))
  draws <- as.array(run$value)
  draws <- matrix(draws, ncol = dim(draws)[3], dimnames = list(NULL, dimnames(draws)[[3]]))
  variances <- startsWith(colnames(draws), "Sigma[")
  draws[, variances] <- sqrt(draws[, variances])
  colnames(draws) <- sub("^Sigma\\[(\\w+):([^,]+),.*", "sd \\1 \\2", colnames(draws))
  if (smooth) {
    means <- posterior_epred(run$value)[, 1:job$CHECKED_ROWS]
    draws <- cbind(draws, `colnames<-`(means, paste0("row", 1:job$CHECKED_ROWS)))
  }
  write.csv(draws, file.path(job$folder, "draws.csv"), row.names = FALSE)
  others <- "^(b\\[|s\\(|smooth_sd|sigma$|shape$|reciprocal_dispersion$)"
  list(seconds = run$seconds, converged = TRUE, compared = I(grep(others, colnames(draws), value = TRUE, invert = TRUE)))
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  job <- jsonlite::fromJSON(line)
  rows <- read.csv(file.path(job$folder, "data.csv"), stringsAsFactors = TRUE)
  run <- if (job$peer == "rstanarm") run_sample else if (job$call %in% c("fit", "sample")) run_fit else run_use
  reply <- tryCatch(suppressMessages(suppressWarnings(run(job))), error = function(e) list(error = conditionMessage(e)))
  cat("\n", jsonlite::toJSON(reply, auto_unbox = TRUE, digits = NA), "\n", sep = "")
  flush(stdout())
}

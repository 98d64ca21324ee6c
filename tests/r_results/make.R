# Writes results.json: seeded synthetic data and what R glmnet 5.0 fits to it.
# Needs glmnet, survival, statmod, MASS and jsonlite. From the checkout:
#     Rscript tests/r_results/make.R
suppressPackageStartupMessages({ library(glmnet); library(survival) })
options(warn = 2)
set.seed(1)

n <- 90
p <- 6
z <- matrix(rnorm(n * p), n) %*% chol(0.5^abs(outer(1:p, 1:p, "-")))
x <- round(sweep(sweep(z, 2, c(1, 2, 0.5, 1, 3, 1), "*"), 2, c(0, 1, -1, 2, 0, 0.5), "+"), 2)
eta <- drop(z %*% c(0.8, -0.6, 0, 0.4, 0, 0))
etas <- cbind(eta, z[, 2] - z[, 5], 0.5 * z[, 3], deparse.level = 0)
time <- ceiling(8 * rexp(n, exp(eta)))  # whole numbers, so that many are tied
data <- list(
  x = x,
  weights = round(runif(n, 0.3, 3), 1),
  offset = round(rnorm(n, sd = 0.3), 2),
  foldid = sample(rep(1:4, length.out = n)),
  real = round(3 + 2 * eta + rnorm(n, sd = 1.5), 2),
  reals = round(sweep(etas + rnorm(3 * n), 2, c(1, 4, 0.5), "*"), 2),
  binary = rbinom(n, 1, plogis(1.5 * eta)),
  label = apply(exp(etas), 1, function(odds) sample(0:2, 1, prob = odds)),
  count = rnbinom(n, size = 3, mu = exp(0.7 + eta)),
  positive = round(rgamma(n, 6, 6 / exp(0.5 + 0.5 * eta)), 2),
  amount = round(rgamma(n, rpois(n, exp(0.3 + 0.6 * eta)), 1), 2),
  start = floor(time * runif(n, 0, 0.7)),
  time = time,
  event = rbinom(n, 1, 0.75),
  stratum = sample(1:3, n, replace = TRUE)
)

r_family <- function(family) {
  if (is.character(family)) return(family)
  switch(family$name,
    Gaussian = gaussian(family$link),
    Binomial = binomial(family$link),
    Gamma = Gamma(family$link),
    InverseGaussian = inverse.gaussian(family$link),
    NegativeBinomial = MASS::negative.binomial(family$theta),
    Tweedie = statmod::tweedie(var.power = family$power, link.power = 0))
}

r_response <- function(y, strata) {
  if (length(y) == 1) return(data[[y]])
  times <- do.call(Surv, unname(data[y]))
  if (strata) stratifySurv(times, data$stratum) else times
}

# glmpy's option names are R's with underscores. `using` names entries of `data`.
r_arguments <- function(y, options, using, strata) {
  names(options) <- chartr("_", ".", names(options))
  options$family <- r_family(options$family)
  c(list(x = x, y = r_response(y, strata)), options, data[using])
}

glmnet.control(thresh = 1e-22, maxit = 1e7, epsnr = 1e-15, mxitnr = 1000)
rows <- 1:4

coefficients_of <- function(fit, ...) {
  beta <- coef(fit, ...)
  if (is.list(beta)) unname(lapply(beta, function(b) unname(as.matrix(b)))) else unname(as.matrix(beta))
}

case <- function(y, family, ..., using = character(), strata = FALSE, curves = FALSE,
                 measures = NULL) {
  options <- list(family = family, ...)
  arguments <- r_arguments(y, options, using, strata)
  top <- do.call(glmnet, modifyList(arguments, list(relax = FALSE)))$lambda[1]
  if (identical(options$alpha, 0)) top <- top / 100
  arguments$lambda <- signif(top * c(0.8, 0.4, 0.15, 0.05, 0.01), 3)
  fit <- do.call(glmnet, arguments)
  out <- list(y = I(y), options = options, using = I(using), strata = strata,
              lambdas = arguments$lambda, dev_ratio = fit$dev.ratio)
  if (!identical(options$alpha, 0)) out$lambda_max <- top
  if (identical(family, "multinomial")) {
    out$probabilities <- unname(predict(fit, x[rows, ], type = "response"))
  } else {
    out$coefficients <- coefficients_of(fit)
  }
  if (isTRUE(options$relax)) {
    out$relaxed <- lapply(c(0, 0.5), function(gamma)
      list(gamma = gamma, coefficients = coefficients_of(fit, gamma = gamma)))
  }
  if (curves) {
    times <- c(1, 2, 4.5, 8, 15)
    s <- arguments$lambda[3]
    # Left alone, survfit gives Efron's hazard even for a Breslow fit.
    ctype <- match(options$cox_ties, c("breslow", "efron"))
    curve <- do.call(survfit, c(list(fit, s = s, newx = x[rows, ], ctype = ctype),
                                arguments[c("x", "y", using)]))
    out$survival <- list(s = s, times = times, probabilities = unname(t(summary(curve, times)$surv)))
  }
  for (measure in measures) {
    cv <- do.call(cv.glmnet, c(arguments, list(foldid = data$foldid, type.measure = measure)))
    out$cv[[measure]] <- list(cvm = cv$cvm, cvsd = cv$cvsd,
                              lambda_min = cv$lambda.min, lambda_1se = cv$lambda.1se)
  }
  out
}

both <- c("weights", "offset")
right <- c("time", "event")
interval <- c("start", "time", "event")
linked <- function(name, link) list(name = name, link = link)
cases <- list(
  gaussian_lasso = case("real", "gaussian"),
  gaussian_ridge = case("real", "gaussian", alpha = 0),
  gaussian_weights_offset = case("real", "gaussian", alpha = 0.5, using = both),
  gaussian_no_intercept = case("real", "gaussian", alpha = 0.5, intercept = FALSE),
  gaussian_cv = case("real", "gaussian", alpha = 0.5, using = "weights", measures = c("mse", "mae")),
  binomial_lasso = case("binary", "binomial"),
  binomial_weights_offset = case("binary", "binomial", alpha = 0.5, using = both),
  binomial_unstandardized = case("binary", "binomial", alpha = 0.5, standardize = FALSE),
  binomial_cv = case("binary", "binomial", alpha = 0.5, measures = c("deviance", "auc")),
  poisson = case("count", "poisson", alpha = 0.5, using = both),
  multinomial = case("label", "multinomial", alpha = 0.5, using = "weights"),
  multinomial_grouped = case("label", "multinomial", type_multinomial = "grouped"),
  mgaussian = case("reals", "mgaussian", alpha = 0.5, standardize_response = FALSE, using = "weights"),
  mgaussian_standardized = case("reals", "mgaussian", alpha = 0.5, standardize_response = TRUE),
  cox_efron = case(right, "cox", cox_ties = "efron", curves = TRUE),
  cox_breslow = case(right, "cox", cox_ties = "breslow", alpha = 0.5, curves = TRUE),
  cox_efron_weights_offset = case(right, "cox", cox_ties = "efron", alpha = 0.5, using = both),
  cox_breslow_weights = case(right, "cox", cox_ties = "breslow", using = "weights", curves = TRUE),
  cox_start_stop = case(interval, "cox", cox_ties = "efron", curves = TRUE),
  cox_strata = case(right, "cox", cox_ties = "efron", strata = TRUE),
  cox_start_stop_strata = case(interval, "cox", cox_ties = "breslow", alpha = 0.5, strata = TRUE,
                               using = "weights"),
  probit = case("binary", linked("Binomial", "probit"), alpha = 0.5),
  cloglog = case("binary", linked("Binomial", "cloglog"), using = "offset"),
  gamma = case("positive", linked("Gamma", "log"), alpha = 0.5, using = both),
  inverse_gaussian = case("positive", linked("InverseGaussian", "log")),
  negative_binomial = case("count", list(name = "NegativeBinomial", theta = 3), using = "offset"),
  tweedie = case("amount", list(name = "Tweedie", power = 1.5), alpha = 0.5, using = "weights"),
  limits_gaussian = case("real", "gaussian", lower_limits = -0.2, upper_limits = c(1, 1, 1, 0.3, 1, 0)),
  limits_binomial = case("binary", "binomial", alpha = 0.5, lower_limits = 0),
  penalty_factor_zero = case("real", "gaussian", alpha = 0.5, penalty_factor = c(0, 1, 2, 0.5, 1, 3)),
  penalty_factor_inf = case("binary", "binomial", penalty_factor = c(2, 0, 1, Inf, 3, 4)),
  exclude = case("real", "gaussian", alpha = 0.5, exclude = c(2, 5)),
  relaxed_gaussian = case("real", "gaussian", relax = TRUE),
  relaxed_binomial = case("binary", "binomial", alpha = 0.5, relax = TRUE)
)

lines <- function(items) {
  json <- vapply(items, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(9))
  paste0("{\n", paste0('"', names(items), '": ', json, collapse = ",\n"), "\n}")
}
writeLines(sprintf('{"glmnet": "%s",\n"data": %s,\n"cases": %s}',
                   packageVersion("glmnet"), lines(data), lines(cases)),
           "tests/r_results/results.json")

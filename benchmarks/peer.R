# R glmnet as a peer: answers the requests of peers.py, one line of JSON each.
suppressPackageStartupMessages({ library(glmnet); library(jsonlite) })
state <- new.env()

r_family <- function(problem) {
  switch(problem$family,
    gamma = Gamma("log"),
    probit = binomial("probit"),
    negative_binomial = MASS::negative.binomial(problem$theta),
    tweedie = statmod::tweedie(var.power = problem$power, link.power = 0),
    inverse_gaussian = inverse.gaussian("log"),
    problem$family)
}

load_problem <- function(request) {
  file <- function(name) file.path(request$folder, name)
  read <- function(name) readBin(file(name), "double", file.size(file(name)) / 8)
  problem <- fromJSON(file("problem.json"))
  n <- problem$shape[1]
  x <- if (problem$sparse) {
    Matrix::sparseMatrix(i = read("indices"), p = read("indptr"), x = read("x"),
                         dims = problem$shape, index1 = FALSE)
  } else {
    matrix(read("x"), n)
  }
  y <- drop(matrix(read("y"), n))
  settings <- as.list(problem$settings)
  names(settings) <- chartr("_", ".", names(settings))
  if (problem$family == "multinomial") y <- factor(y)
  if (problem$family == "cox") {
    y <- do.call(survival::Surv, lapply(seq_len(ncol(y)), function(k) y[, k]))
    if (file.exists(file("strata"))) y <- stratifySurv(y, read("strata"))
    settings$cox.ties <- "efron"
  }
  state$x <- x
  state$offset <- if (file.exists(file("offset"))) read("offset")
  state$y <- y
  state$family <- r_family(problem)
  state$settings <- settings
  set.seed(0)
  state$foldid <- sample(rep(1:10, length.out = n))
  gc()
  TRUE
}

# The data go in by name: glmnet keeps its call, and would otherwise copy and deparse them.
fit_with <- function(fitter, ...) {
  data <- alist(x = state$x, y = state$y, family = state$family, offset = state$offset)
  do.call(fitter, c(data, state$settings, list(...)))
}

seconds <- function(work) {
  start <- Sys.time()
  force(work)
  as.numeric(Sys.time() - start, units = "secs")
}

path <- function(request) {
  seconds(state$fit <- fit_with("glmnet", alpha = request$alpha, lambda = request$lambdas))
}

tune <- function(request) {
  one <- function(alpha) {
    cv <- fit_with("cv.glmnet", alpha = alpha, foldid = state$foldid)
    if (alpha == request$alpha) cv$glmnet.fit[c("lambda", "beta", "a0")] else TRUE
  }
  elapsed <- seconds(fits <- parallel::mclapply(request$alphas, one, mc.cores = request$threads,
                                                mc.preschedule = FALSE))
  for (fit in fits) {
    if (is.null(fit)) stop("a worker died")
    if (inherits(fit, "try-error")) stop(fit)
  }
  state$fit <- fits[[match(request$alpha, request$alphas)]]
  elapsed
}

save_fit <- function(request) {
  fit <- state$fit
  count <- length(fit$lambda)
  beta <- if (is.list(fit$beta)) do.call(rbind, fit$beta) else fit$beta
  write <- function(values, name) writeBin(as.double(values), file.path(request$folder, name))
  write(fit$lambda, "lambdas")
  write(as.matrix(beta), "beta")
  write(if (is.null(fit$a0)) numeric(count) else fit$a0, "intercepts")
  count
}

# R loads and compiles code on first use. Do that once here, not in every forked worker.
warm_up <- function() {
  x <- matrix(rnorm(400), 100)
  y <- rep(0:1, 50)
  for (family in list("gaussian", "binomial", "poisson", "multinomial", binomial())) {
    cv.glmnet(x, y, family = family, nfolds = 3, nlambda = 5)
  }
  cv.glmnet(Matrix::Matrix(x, sparse = TRUE), y, family = "binomial", nfolds = 3, nlambda = 5)
  cv.glmnet(x, survival::Surv(1:100, y), family = "cox", cox.ties = "efron", nfolds = 3)
}
invisible(warm_up())

tasks <- list(
  version = function(request) sprintf("glmnet %s on R %s", packageVersion("glmnet"), getRversion()),
  load = load_problem, path = path, tune = tune, save = save_fit)

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  request <- fromJSON(line)
  answer <- tryCatch(list(value = suppressWarnings(tasks[[request$task]](request))),
                     error = function(error) list(error = conditionMessage(error)))
  cat(toJSON(answer, auto_unbox = TRUE, digits = NA), "\n", sep = "")
  flush(stdout())
}

# Times one fit by a package, given a folder of X, y and what else it needs: see shapes.py.
arguments <- commandArgs(TRUE)
read <- function(name) {
  file <- file.path(arguments[2], name)
  if (file.exists(file)) readBin(file, "double", file.size(file) / 8)
}
packages <- c(conquer = "conquer", glm.nb = "MASS", polr = "MASS", clm = "ordinal", crr = "cmprsk")
invisible(loadNamespace(packages[[arguments[1]]]))
y <- drop(matrix(read("y"), ncol = if (arguments[1] == "crr") 2 else 1))
X <- matrix(read("X"), NROW(y))
lambdas <- read("lambdas")
shape <- read("shape")
fit <- switch(arguments[1],
  conquer = function() {
    conquer::conquer.reg(X, y, lambdas, tau = shape[1], kernel = "parabolic", h = shape[2])
  },
  glm.nb = function() MASS::glm.nb(y ~ X),
  polr = function() MASS::polr(factor(y) ~ X),
  clm = function() ordinal::clm(factor(y) ~ X),
  crr = function() cmprsk::crr(y[, 1], y[, 2], X, variance = FALSE))
cat(min(replicate(2, system.time(fit())[["elapsed"]])))

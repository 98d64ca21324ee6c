# Times one fit by conquer or MASS, given a folder of X, y and lambdas: see shapes.py.
arguments <- commandArgs(TRUE)
read <- function(name) {
  file <- file.path(arguments[2], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read("y")
X <- matrix(read("X"), length(y))
lambdas <- read("lambdas")
shape <- read("shape")
invisible(loadNamespace(if (arguments[1] == "conquer") "conquer" else "MASS"))
fit <- switch(arguments[1],
  conquer = function() {
    conquer::conquer.reg(X, y, lambdas, tau = shape[1], kernel = "parabolic", h = shape[2])
  },
  glm.nb = function() MASS::glm.nb(y ~ X))
cat(min(replicate(2, system.time(fit())[["elapsed"]])))

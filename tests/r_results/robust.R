# Writes robust.json: MASS's Huber and negative binomial fits to simulated rows. Needs jsonlite.
set.seed(1)
n <- 400
d <- data.frame(a = round(rnorm(n), 3), b = round(runif(n), 3), g = sample(c("u", "v", "w"), n, TRUE))
d$w <- sample(1:3, n, TRUE)
d$years <- round(runif(n, 0.5, 2), 2)
eta <- 1 + 0.5 * d$a - d$b + 0.6 * (d$g == "v")
d$y <- round(4 * eta + rt(n, 3), 3)
d$count <- MASS::rnegbin(n, d$years * exp(eta), 2)

huber <- function(...) {
  fit <- MASS::rlm(y ~ a + b + g, d, acc = 1e-12, maxit = 200, ...)
  list(shape = 1.345 * fit$s, link = unname(fitted(fit)[1:20]))
}
counts <- MASS::glm.nb(count ~ a + b + g + offset(log(years)), d, control = glm.control(1e-12, 100))
jsonlite::write_json(list(
  data = as.list(d),
  rlm = huber(),
  weighted_rlm = huber(weights = d$w, wt.method = "case"),
  glm.nb = list(shape = counts$theta, link = unname(predict(counts)[1:20]))
), "robust.json", digits = 12, auto_unbox = TRUE)

# Brier scores, AUCs and Kaplan-Meier risks for tests/reports/test_censoring.py.
# Run from this folder: Rscript over_time.R
library(survival)
set.seed(3)
rows <- function(n) {
  x <- round(rnorm(n), 2)
  z <- rbinom(n, 1, 0.4)
  event <- ceiling(10 * rexp(n, exp(0.8 * x - 0.5 * z)))  # whole numbers, so there are ties
  lost <- ceiling(10 * rexp(n, 0.5))
  data.frame(x, z, time = pmin(event, lost), status = as.numeric(event <= lost), w = sample(3, n, TRUE))
}
train <- rows(80)
test <- rows(60)
times <- c(2, 5.5, 12)
fit <- coxph(Surv(time, status) ~ x + z, train, control = coxph.control(eps = 1e-11))
link <- predict(fit, test)
risk <- 1 - summary(survfit(fit, test), times = times)$surv
# rttright() hands each censored row's weight on to those that outlast it.
shares <- rttright(Surv(time, status) ~ 1, test, weights = w, times = times + 0.25)
brier <- auc <- numeric()
for (k in seq_along(times)) {
  case <- test$status * (test$time <= times[k])
  brier[k] <- weighted.mean((case - risk[k, ])^2, shares[, k])
  auc[k] <- concordance(case ~ link, weights = shares[, k])$concordance
}
observed <- 1 - summary(survfit(Surv(time, status) ~ z, test, weights = w), times = 5.5)$surv
expected <- sapply(0:1, function(z) weighted.mean(risk[2, test$z == z], test$w[test$z == z]))
listed <- function(v) paste0("[", paste(format(v, digits = 12, trim = TRUE), collapse = ", "), "]")
record <- function(items) paste0("{", paste0('"', names(items), '": ', items, collapse = ",\n"), "}")
writeLines(record(c(
  train = record(sapply(train, listed)), test = record(sapply(test, listed)),
  sapply(mget(c("times", "brier", "auc", "observed", "expected")), listed)
)), "over_time.json")

# Writes fine_gray.json: seeded synthetic data and what survival::finegray and coxph make of it.
# Needs survival and jsonlite. From the checkout:
#     Rscript tests/r_results/fine_gray.R
library(survival)
set.seed(1)

n <- 120
d <- data.frame(
  x = round(rnorm(n), 2), age = sample(40:70, n, TRUE), g = sample(c("a", "b", "c"), n, TRUE),
  o = round(rnorm(n, 1, 0.3), 2)
)
times <- cbind(rexp(n, 0.7), rexp(n, exp(0.7 * d$x)), rexp(n, 0.6 * exp(-0.5 * d$x)), rexp(n, 0.2))
d$time <- ceiling(20 * apply(times, 1, min)) / 2 # events, competing ones and censorings all tie
d$status <- apply(times, 1, which.min) - 1

times <- c(0.5, 2, 5.2)
case <- function(terms, cause, ties) {
  within <- if (grepl("strata", terms)) "x + age + o + g + strata(g)" else "."
  rows <- finegray(reformulate(within, "Surv(time, factor(status))"), d, etype = cause)
  fit <- coxph(
    reformulate(terms, "Surv(fgstart, fgstop, fgstatus)"), rows,
    weights = fgwt, ties = ties, control = coxph.control(eps = 1e-11), model = TRUE
  )
  curve <- function(row) 1 - summary(survfit(fit, d[row, ]), times)$surv
  list(
    terms = terms, cause = as.integer(cause), ties = ties, beta = unname(coef(fit)),
    gain = 2 * diff(fit$loglik), incidence = t(sapply(1:3, curve))
  )
}
cases <- list(
  case("x + age + g", "1", "efron"), case("x + age + offset(o)", "2", "breslow"),
  case("x + age + strata(g)", "1", "efron")
)
results <- list(data = as.list(d), times = times, cases = cases)
jsonlite::write_json(results, "tests/r_results/fine_gray.json", digits = 10, auto_unbox = TRUE)

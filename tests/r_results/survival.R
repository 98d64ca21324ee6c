# Writes survival.json: seeded synthetic data and what survival::coxph makes of it.
# Needs survival and jsonlite. From the checkout:
#     Rscript tests/r_results/survival.R
library(survival)
set.seed(1)

n <- 80
d <- data.frame(
  x = round(rnorm(n), 2), year = sample(2015:2022, n, TRUE), g = sample(c("a", "b", "c"), n, TRUE),
  w = round(runif(n, 0.5, 2), 1), o = round(rnorm(n, 1, 0.3), 2), e = rbinom(n, 1, 0.75),
  entry = round(runif(n, 40, 41), 1)
)
d$exit <- round(d$entry + ceiling(6 * rexp(n, exp(d$x + 0.4 * (d$year - 2018)))) / 10, 1)

# The same text is a formula in glmpy. Each response has times that differ only by rounding.
formulas <- c(
  "Surv(exit - entry, e) ~ x + year + offset(o)",
  "Surv(exit - entry, e) ~ x + year + strata(g)",
  "Surv(entry, exit - entry + 7.7 + entry - 7.7, e) ~ x + year + strata(g)"
)
cases <- lapply(formulas, function(formula) {
  fit <- coxph(as.formula(formula), d, weights = w, control = coxph.control(eps = 1e-11))
  list(
    formula = formula, beta = unname(coef(fit)), C = concordance(fit)$concordance,
    risk = unname(predict(fit, type = "risk", reference = "sample"))
  )
})
fit <- coxph(Surv(exit - entry, e) ~ x + year, d, weights = w)
times <- c(0.1, 0.3, 0.7)
after <- summary(survfit(fit, d[1:3, ]), times + 0.01)  # its times are not matched up to rounding
curves <- list(times = times, survival = unname(t(after$surv)))
results <- list(data = as.list(d), cases = cases, curves = curves)
jsonlite::write_json(results, "tests/r_results/survival.json", digits = 10, auto_unbox = TRUE)

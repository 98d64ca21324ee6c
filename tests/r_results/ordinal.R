# Writes ordinal.json: seeded synthetic data and what MASS::polr makes of it.
# Needs MASS and jsonlite. From the checkout:
#     Rscript tests/r_results/ordinal.R
set.seed(1)

n <- 150
d <- data.frame(
  x = round(rnorm(n), 2), age = sample(40:70, n, TRUE), g = sample(c("a", "b", "c"), n, TRUE),
  w = sample(1:3, n, TRUE), o = round(rnorm(n, 1, 0.5), 2)
)
latent <- d$x + 0.05 * d$age - (d$g == "b") + rlogis(n)
d$y <- cut(latent, c(-Inf, 1, 2.5, 3.5, Inf), c("None", "Low", "Medium", "High"))

# The same text is a formula in glmpy.
cases <- lapply(c("y ~ x + age + g", "y ~ x * g + offset(o)"), function(formula) {
  fit <- MASS::polr(as.formula(formula), d, weights = w, control = list(reltol = 1e-16, maxit = 1e4))
  list(
    formula = formula, thresholds = names(fit$zeta), zeta = unname(fit$zeta),
    beta = unname(coef(fit)), deviance = deviance(fit), probabilities = unname(fitted(fit)[1:10, ])
  )
})
results <- list(data = as.list(d), levels = levels(d$y), cases = cases)
jsonlite::write_json(results, "tests/r_results/ordinal.json", digits = 10, auto_unbox = TRUE)

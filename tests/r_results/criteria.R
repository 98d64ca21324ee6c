# Writes criteria.json: AIC and BIC of unpenalized fits to the bundled data, for two formulas each.
library(survival)
read <- function(name) na.omit(read.csv(sprintf("../../glmpy/datasets/%s.csv", name), na.strings = ""))
birds <- read("penguins")
people <- read("doctor_visits")
patients <- read("breast_cancer")
mass <- c("body_mass_g ~ flipper_length_mm", "body_mass_g ~ species * sex + bill_depth_mm")
visits <- c("visits ~ age + offset(log(years))", "visits ~ health + sex + offset(log(years))")
cases <- list(
  gaussian = list(mass, function(f) lm(f, birds)),
  weighted = list(mass, function(f) lm(f, birds, weights = bill_length_mm)),
  no_intercept = list(c(mass[1], "body_mass_g ~ 0 + flipper_length_mm"), function(f) lm(f, birds)),
  gamma = list(mass, function(f) glm(f, Gamma("log"), birds)),
  inverse_gaussian = list(mass, function(f) glm(f, inverse.gaussian("log"), birds)),
  binomial = list(
    c("sex ~ body_mass_g", "sex ~ species + bill_depth_mm"),
    function(f) glm(f, binomial, transform(birds, sex = factor(sex)))
  ),
  poisson = list(visits, function(f) glm(f, poisson, people)),
  negative_binomial = list(visits, function(f) glm(f, MASS::negative.binomial(1.5), people)),
  multinomial = list(
    c("health ~ age", "health ~ sex + education"),
    function(f) nnet::multinom(f, people, trace = FALSE, reltol = 1e-14)
  ),
  cox = list(
    paste("Surv(months, recurred) ~", c("mean_radius", "mean_texture + worst_area + mean_area")),
    function(f) coxph(f, patients)
  )
)
lines <- sapply(names(cases), function(name) {
  fits <- sapply(cases[[name]][[1]], function(f) {
    fit <- cases[[name]][[2]](as.formula(f))
    sprintf('["%s", %.8f, %.8f]', f, AIC(fit), BIC(fit))
  })
  sprintf('"%s": [%s]', name, paste(fits, collapse = ", "))
})
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "criteria.json")

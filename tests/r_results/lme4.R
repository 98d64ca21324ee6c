# Writes lme4.json: random intercepts by maximum likelihood, on simulated data.
# Run from this folder with Rscript.
suppressMessages(library(lme4))
set.seed(1)
n <- 600
g <- sample(40, n, TRUE, prob = 1:40 + 5)
h <- sample(15, n, TRUE)
k <- sample(3, n, TRUE)
x <- round(rnorm(n), 2)
z <- round(rnorm(40), 2)[g]
eta <- 0.5 * x + 0.4 * z + rnorm(40, sd = 0.8)[g] + rnorm(15, sd = 0.5)[h] + rnorm(120, sd = 0.4)[3 * g + k - 3]
trials <- sample(5, n, TRUE)
d <- data.frame(g, h, k, x, z, trials,
  y = round(eta + rnorm(n), 2), sharp = round(eta + 30 * x + rnorm(n), 2), noise = round(rnorm(n), 2),
  event = rbinom(n, 1, plogis(eta)), wins = rbinom(n, trials, plogis(eta - 1)),
  count = rpois(n, trials * exp(eta - 1.5)))
d$noise <- round(d$noise - 0.5 * ave(d$noise, g), 2)

case <- function(response, terms, family = "gaussian", more = "") {
  formula <- paste(response, "~ x + z", more, paste0("+ (1 | ", terms, ")", collapse = " "))
  fit <- if (family == "gaussian") lmer(formula, d, REML = FALSE) else glmer(formula, d, family)
  sd <- sapply(VarCorr(fit), attr, "stddev")[paste0(terms, ".(Intercept)")]
  pooled <- paste0("+ pool(", sub(":", ", ", terms), ")", collapse = " ")
  sprintf('{"formula": "%s ~ x + z %s %s", "family": "%s", "sd": [%s], "fixed": [%s], "effects": [%s]}',
    response, more, pooled, family, toString(signif(sd, 7)), toString(signif(fixef(fit), 7)),
    toString(signif(ranef(fit)$g[, 1], 7)))
}
cases <- c(
  case("y", "g"), case("sharp", "g"), case("noise", "g"), case("y", c("g", "h")),
  case("y", c("g", "g:k")), case("y", c("g", "h", "g:k")),
  case("event", "g", "binomial"), case("cbind(wins, trials - wins)", c("g", "h"), "binomial"),
  case("count", "g", "poisson", "+ offset(log(trials))"),
  case("count", c("g", "h", "g:k"), "poisson", "+ offset(log(trials))"))
columns <- paste0('"', names(d), '": [', sapply(d, paste, collapse = ","), "]", collapse = ",\n")
writeLines(sprintf('{"data": {%s},\n"cases": [%s]}', columns, paste(cases, collapse = ",\n")), "lme4.json")

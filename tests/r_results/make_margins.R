# Writes margins.json: the space that model.matrix spans for each of a generated set of formulas.
# A space is recorded as its rank and the fitted values of a random response.
set.seed(1)
n <- 60
d <- data.frame(
  x = round(rnorm(n), 2), z = round(rnorm(n), 2), b = runif(n) < 0.5,
  g = factor(sample(c("a", "b", "c"), n, TRUE)), h = factor(sample(c("u", "v"), n, TRUE)),
  y = round(rnorm(n), 2)
)
formulas <- unique(replicate(150, {
  coded <- sample(c("g", "C(g, contr.sum)", "C(g, contr.treatment)", "C(g, contr.poly)"), 1)
  variables <- c("x", "b", "I(z > 0)", "h", coded)
  terms <- replicate(sample(4, 1), {
    paste(sample(variables, sample(3, 1, prob = c(3, 3, 1))), collapse = sample(c(":", ":", "*", "/"), 1))
  })
  paste0("y ~ ", paste(terms, collapse = " + "), sample(c("", " - 1"), 1))
}))
# R also takes a margin for present if it is part of an earlier product with a number, as b is of
# x:b, and so loses columns that nothing else spans. Those few formulas are left out.
rank_of <- function(formula, data) qr(model.matrix(as.formula(formula), data))$rank
dummies <- with(d, list(y = y, x = x, b = cbind(b, !b) + 0, z = cbind(z > 0, z <= 0) + 0,
                        g = diag(3)[g, ], h = diag(2)[h, ]))
whole <- gsub("C\\(g, [a-z.]+\\)", "g", gsub("I(z > 0)", "z", formulas, fixed = TRUE))
formulas <- formulas[sapply(formulas, rank_of, d) == sapply(whole, rank_of, dummies)]
spaces <- lapply(formulas, function(formula) {
  q <- qr(model.matrix(as.formula(formula), d))
  list(formula = formula, rank = q$rank, fitted = round(qr.fitted(q, d$y)[1:4], 8))
})
jsonlite::write_json(list(data = as.list(d), spaces = spaces), "margins.json", auto_unbox = TRUE, digits = NA)

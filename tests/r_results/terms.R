# Writes terms.json: the columns that R gives for some terms. Needs jsonlite and Hmisc.
# rms::rcs(x, k) is Hmisc::rcspline.eval(x, nk = k, inclx = TRUE).
rcs <- function(x, parms = 5) {
  if (length(parms) == 1) Hmisc::rcspline.eval(x, nk = parms, inclx = TRUE)
  else Hmisc::rcspline.eval(x, knots = parms, inclx = TRUE)
}
set.seed(1)
n <- 110
d <- data.frame(
  x = round(rnorm(n, 50, 20), 2), k = sample(c(2, 10, 30), n, TRUE), whole = sample(0:10, n, TRUE),
  heap = round(pmax(rnorm(n), 0), 4), heaps = round(pmin(pmax(rnorm(n), -1), 1), 4),
  few = sample(1:6, n, TRUE), g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE)
)
factors <- c(
  "cut(x, 4)", "cut(x, c(-Inf, 30, 60.25, Inf))", "cut(x * 1000, 3, dig.lab = 5)", "cut(x * 1000, 3)",
  "cut(whole, c(0, 5, 10), include.lowest = TRUE)", "cut(whole, c(11, 0, 5), right = FALSE)",
  "cut(whole, c(0, 5, 10), right = FALSE, include.lowest = TRUE)",
  "cut(x, quantile(x, c(0, 0.3, 0.7, 1)), include.lowest = TRUE)",
  "cut(x, 3, c('lo', 'mid', 'hi'))", "cut(1000 + whole / 10, c(999, 1000.2, 1000.4, 1002))",
  "relevel(factor(g), 'c')", "relevel(as.factor(k), ref = '30')", "relevel(factor(g), ref = 2)",
  "relevel(cut(x, 3), ref = 3)", "interaction(g, h)", "interaction(k, h, g, sep = '_')",
  "interaction(cut(x, 2), relevel(factor(h), 'v'))"
)
numbers <- c(
  "as.numeric(factor(k))", "as.numeric(cut(x, 4))", "cut(x, 4, labels = FALSE)",
  "as.numeric(factor(g, levels = c('c', 'z', 'a', 'b')))", "rcs(x)", "rcs(x, 3)", "rcs(x, 7)",
  "rcs(x, c(20, 45, 50, 80))", "rcs(heap, 4)", "rcs(heap, 3)", "rcs(heaps, 5)", "rcs(heaps, 3)",
  "rcs(whole, 4)", "rcs(few, 4)"
)
value <- function(term) suppressWarnings(eval(parse(text = term), d))
jsonlite::write_json(list(
  data = as.list(d),
  factors = sapply(factors, simplify = FALSE, function(term) {
    f <- droplevels(value(term))
    list(levels = levels(f), codes = as.integer(f) - 1)
  }),
  numbers = sapply(numbers, simplify = FALSE, function(term) signif(unname(as.matrix(value(term))[1:25, ]), 10))
), "terms.json", digits = NA)

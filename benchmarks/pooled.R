# Times one fit by lme4, given a file of rows, a formula and a family: see pooled.py.
arguments <- commandArgs(TRUE)
suppressMessages(library(lme4))
rows <- read.csv(arguments[1])
seconds <- system.time(
  if (arguments[3] == "gaussian") lmer(arguments[2], rows, REML = FALSE)
  else glmer(arguments[2], rows, arguments[3]))
cat(seconds[["elapsed"]])

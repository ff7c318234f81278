# Writes matching.json: what StatMatch, coda and mitools give on the bundled NHANES rows.
# From the repository's root: Rscript tests/reference/matching.R
suppressMessages({library(StatMatch); library(coda); library(mitools); library(jsonlite)})
people <- na.omit(read.csv("surveyblend/datasets/data/nhanes.csv", na.strings = "", stringsAsFactors = TRUE))
people$education <- ordered(people$education, c("Below high school", "High school", "Some college", "College degree"))
people$w <- 1 + people$id %% 5
a <- people[1:150, ]
b <- people[151:400, ]
quiet <- function(call) { capture.output(result <- suppressWarnings(call)); result }
distances <- function(match) match$dist.rd[match(rownames(a), match$mtc.ids[, "rec.id"])]
nearest <- function(...) distances(quiet(NND.hotdeck(a, b, ...)))
rank <- function(...) distances(quiet(rankNND.hotdeck(a, b, "bmi", ...)))
measured <- c("age", "bmi", "waist")
tables <- lapply(list(~female + married, ~female + married + health, ~female + married + race), function(f) {
  lapply(list(a, b), function(file) xtabs(f, file))
})
bounds <- quiet(Frechet.bounds.cat(tables[[1]][[1]] + tables[[1]][[2]], tables[[2]][[1]], tables[[3]][[2]],
                                   print.f = "data.frame", warn = FALSE))$bounds
normal <- quiet(mixed.mtc(a[c(measured, "hdl")], b[c(measured, "cholesterol")], measured, "hdl", "cholesterol",
                          method = "ML", micro = FALSE))
chains <- sapply(c(0, 0.5, 0.95), function(memory) stats::filter(people$bmi[1:1000] - 30, memory, "recursive"))
fits <- lapply(1:5, function(k) lm(hdl ~ bmi, people[100 * k + 1:100, ]))
pooled <- function(...) with(MIcombine(fits, ...), list(estimate = unname(coefficients), sd = unname(sqrt(diag(variance))),
                                                        df = unname(df), missing_information = unname(missinfo)))
write_json(list(
  gower = nearest(c("age", "bmi", "race", "education"), dist.fun = "Gower"),
  manhattan = nearest(measured, c("female", "married"), dist.fun = "Manhattan"),
  euclidean = nearest(measured, dist.fun = "Euclidean"),
  mahalanobis = nearest(measured, dist.fun = "Mahalanobis"),
  once = sum(nearest(measured, dist.fun = "Euclidean", constrained = TRUE)),
  twice = sum(nearest(measured, dist.fun = "Euclidean", constrained = TRUE, constr.alg = "lpSolve", k = 2)),
  rank = rank(), weighted_rank = rank(don.class = "female", weight.rec = "w", weight.don = "w"),
  frechet = bounds,
  normal = list(names = names(normal$mu), mean = unname(normal$mu), covariance = unname(normal$vc)),
  geweke = unname(geweke.diag(mcmc(chains))$z),
  pooled = pooled(), pooled_small = pooled(df.complete = 98),
  versions = sapply(c("StatMatch", "coda", "mitools"), function(p) as.character(packageVersion(p)), simplify = FALSE)
), "tests/reference/matching.json", auto_unbox = TRUE, digits = I(12))

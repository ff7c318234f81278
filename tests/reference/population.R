# Population estimates by survey 4.5 and nonprobsvy 0.2.3. From the project's root:
#   Rscript tests/reference/population.R
suppressMessages({library(survey); library(nonprobsvy); library(jsonlite)})
load <- function(name) read.csv(file.path("surveyblend/datasets/data", paste0(name, ".csv")))
pair <- function(x) list(estimate = unname(as.vector(coef(x))), sd = as.vector(unname(as.matrix(SE(x)))))
out <- list()

people <- svydesign(~psu, strata = ~stratum, weights = ~weight, nest = TRUE, data = load("cholesterol"))
by_race <- svyby(~high_cholesterol, ~race, people, svymean, na.rm = TRUE, covmat = TRUE)
out$race_levels <- as.character(by_race$race)
out$share_by_race <- pair(by_race)
out$second_less_first <- pair(svycontrast(by_race, c(-1, 1, rep(0, nrow(by_race) - 2))))
out$count_by_race <- pair(svyby(~high_cholesterol, ~race, people, svytotal, na.rm = TRUE))
out$race_by_sex <- pair(svyby(~race, ~female, people, svymean))

stratified <- svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = load("schools_stratified"))
out$total_by_awards <- pair(svyby(~enroll, ~awards, stratified, svytotal))
out$types_by_awards <- pair(svyby(~stype, ~awards, stratified, svymean))
out$wald <- as.vector(confint(svymean(~enroll, stratified), df = degf(stratified)))
# Woodruff's band about each level itself, with the design effect of the share at the estimate.
at <- function(p) unname(coef(svyquantile(~api00, stratified, p)))
out$quartiles <- t(sapply(c(0.25, 0.5, 0.75), function(p) {
  below <- svymean(~below, update(stratified, below = as.numeric(api00 <= at(p))))
  sd <- as.vector(SE(below) * sqrt(p * (1 - p) / (coef(below) * (1 - coef(below)))))
  sapply(p + c(0, -1, 1) * qt(0.975, degf(stratified)) * sd, at)
}))

clustered <- svydesign(~dnum, weights = ~pw, data = load("schools_clustered"))
totals <- c("(Intercept)" = 6194, stypeH = 755, stypeM = 1018, api99 = 3914069)
adjust <- function(design, ...) calibrate(design, ~stype + api99, totals, epsilon = 1e-12, maxit = 200, ...)
out$weights <- lapply(list(
  raking = adjust(clustered, calfun = "raking"),
  linear = adjust(clustered, calfun = "linear"),
  logit = adjust(clustered, calfun = "logit", bounds = c(0.6, 1.7)),
  truncated = adjust(clustered, calfun = "linear", bounds = c(0.6, 1.7))
), function(design) signif(unname(weights(design)[seq(1, 183, 7)]), 10))
out$linear_by_awards <- pair(svyby(~enroll, ~awards, adjust(clustered, calfun = "linear"), svymean))
jackknife <- as.svrepdesign(clustered, type = "JK1", mse = TRUE)
raked <- adjust(jackknife, calfun = "raking", compress = FALSE)
out$jackknife_raked <- pair(svyby(~enroll, ~awards, raked, svymean))
out$jackknife_raked_types <- pair(svyby(~stype, ~awards, raked, svytotal))
sizes <- data.frame(stype = c("E", "H", "M"), Freq = c(4421, 755, 1018))
out$poststratified <- pair(svytotal(~enroll, postStratify(clustered, ~stype, sizes)))

# The panel is a fixed pseudo-random choice of schools that leans towards those with few subsidised meals.
schools <- load("schools_population")
panel <- schools[(schools$snum * 7919) %% 1000 < 200 - 1.5 * schools$meals, c("api00", "awards", "stype", "meals")]
for (link in c("logit", "probit", "cloglog")) for (method in c("mle", "gee")) {
  fit <- nonprob(data = panel, svydesign = stratified, selection = ~stype + meals, target = ~api00, se = FALSE,
                 method_selection = link, control_selection = control_sel(est_method = method, epsilon = 1e-12))
  out$propensity[[link]][[method]] <- weighted.mean(panel$api00, weights(fit))
}
fit <- nonprob(data = panel, svydesign = stratified, outcome = awards ~ stype + meals, family_outcome = "binomial")
out$imputed <- list(estimate = fit$output$mean, sd = fit$output$SE)
write_json(out, "tests/reference/population.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)

# Writes survey.json: what svyglm gives on the bundled data, for tests/estimators/regression/test_survey.py.
# From the repository's root: Rscript tests/reference/survey.R
suppressMessages({library(survey); library(jsonlite)})
set.seed(1)

bundled <- function(name) read.csv(file.path("surveyblend/datasets/data", paste0(name, ".csv")), na.strings = "")
people <- bundled("cholesterol")
people$race <- factor(people$race, c("White", "Black", "Hispanic", "Other"))
frames <- list(simple = bundled("schools_simple"), stratified = bundled("schools_stratified"),
               clustered = bundled("schools_clustered"), two_stage = bundled("schools_two_stage"), people = people)
# The test makes the same changes.
frames$stratified$fraction <- 1 / frames$stratified$pw
frames$clustered$patchy <- with(frames$clustered, ifelse(dnum %in% c(61, 637) | snum %% 5 == 0, NA, meals))
frames$stratified$patchy <- with(frames$stratified, ifelse(stype == "H" | snum %% 5 == 0, NA, meals))
frames$clustered$zeroed <- with(frames$clustered, ifelse(dnum == 61 | snum %% 5 == 0, 0, pw))
frames$lonely <- transform(subset(people, !(stratum %in% c(75, 80) & psu == 2)), count = stratum - 70)
frames$paired <- subset(people, psu < 3)

families <- list(gaussian = gaussian(), binomial = quasibinomial(), probit = quasibinomial("probit"),
                 poisson = quasipoisson())
column <- function(name) if (!is.null(name)) reformulate(name)
describe <- function(data, design) {
  svydesign(if (is.null(design$psu)) ~1 else column(design$psu), strata = column(design$strata),
            weights = column(design$weights), fpc = column(design$fpc), nest = TRUE, data = frames[[data]])
}
results <- function(formula, family, design) {
  fit <- suppressWarnings(do.call(svyglm, list(as.formula(formula), design, family = families[[family]],
                                               control = list(epsilon = 1e-15, maxit = 200))))
  list(formula = formula, family = family, terms = names(coef(fit)), coef = unname(coef(fit)),
       covariance = matrix(vcov(fit), length(coef(fit))), df = fit$df.residual,
       interval = unname(confint(fit, level = 0.9)))
}
linearised <- function(data, design, formula, family = "gaussian") {
  old <- options(survey.lonely.psu = if (is.null(design$lonely_psu)) "fail" else design$lonely_psu)
  on.exit(options(old))
  c(list(data = data, design = design), results(formula, family, describe(data, design)))
}
# Replicate weights are kept as each PSU's multipliers, with the PSUs sorted by stratum and label.
replicated <- function(data, design, type, formula, family, make) {
  replicates <- make(describe(data, design))
  units <- frames[[data]][c(design$strata, design$psu)]
  first <- which(!duplicated(units))
  first <- first[do.call(order, units[first, , drop = FALSE])]
  multipliers <- unname(weights(replicates, "analysis") / frames[[data]][[design$weights]])[first, ]
  c(list(data = data, design = list(weights = design$weights, replicate_type = type), units = I(names(units)),
         multipliers = multipliers), results(formula, family, replicates))
}
converted <- function(...) function(design) as.svrepdesign(design, ..., mse = TRUE)
successive <- function(design) {
  signs <- 2 * hadamard(15) - 1
  psu <- as.integer(factor(design$variables$dnum))
  svrepdesign(data = design$variables, weights = ~pw, type = "successive-difference", mse = TRUE,
              repweights = design$variables$pw * (1 + (signs[psu, ] - signs[psu + 1, ]) / sqrt(8)))
}

stratified <- list(weights = "pw", strata = "stype")
clustered <- list(weights = "pw", psu = "dnum")
national <- list(weights = "weight", strata = "stratum", psu = "psu")
scores <- "api00 ~ ell + meals + mobility"
target <- "met_target ~ ell + meals"
cholesterol <- "high_cholesterol ~ age_group + female + race"

cases <- list(
  "weights alone" = linearised("stratified", list(weights = "pw"), scores),
  "simple with fpc" = linearised("simple", list(weights = "pw", fpc = "fpc"), scores),
  "strata" = linearised("stratified", stratified, scores),
  "strata with fpc" = linearised("stratified", c(stratified, fpc = "fpc"), scores),
  "fpc as a fraction" = linearised("stratified", c(stratified, fpc = "fraction"), scores),
  "weights from fpc" = linearised("stratified", list(strata = "stype", fpc = "fpc"), scores),
  "clusters" = linearised("clustered", clustered, scores),
  "clusters with fpc" = linearised("clustered", c(clustered, fpc = "fpc"), scores),
  "two stages" = linearised("two_stage", clustered, scores),
  "clusters within strata" = linearised("stratified", c(stratified, psu = "dnum"), scores),
  "mean" = linearised("clustered", clustered, "api00 ~ 1"),
  "no intercept" = linearised("stratified", stratified, "api00 ~ 0 + stype + meals"),
  "interaction" = linearised("stratified", stratified, "log(api00) ~ stype * meals + sqrt(ell)"),
  "logit" = linearised("stratified", stratified, target, "binomial"),
  "probit" = linearised("clustered", clustered, target, "probit"),
  "poisson" = linearised("stratified", stratified, "enroll ~ stype + api99", "poisson"),
  "poisson with offset" = linearised("clustered", clustered, "ell ~ meals + offset(log(enroll))", "poisson"),
  "gaussian with offset" = linearised("stratified", stratified, "api00 ~ meals + offset(api99)"),
  "logit with offset" = linearised("stratified", stratified, "awards ~ meals + offset(log(enroll))", "binomial"),
  "missing outcomes" = linearised("people", national, cholesterol, "binomial"),
  "missing outcomes, probit" = linearised("people", national, cholesterol, "probit"),
  "missing whole PSUs" = linearised("clustered", clustered, "api00 ~ patchy + ell"),
  "missing a whole stratum" = linearised("stratified", c(stratified, fpc = "fpc"), "api00 ~ patchy + ell"),
  "zero weights" = linearised("clustered", list(weights = "zeroed", psu = "dnum"), scores),
  "jk1" = replicated("clustered", clustered, "jk1", scores, "gaussian", converted("JK1")),
  "jk1, missing whole PSUs" = replicated("clustered", clustered, "jk1", "api00 ~ patchy + ell", "gaussian", converted("JK1")),
  "jkn" = replicated("people", national, "jkn", cholesterol, "binomial", converted("JKn")),
  "brr" = replicated("paired", national, "brr", "high_cholesterol ~ female + race", "probit", converted("BRR")),
  "fay" = replicated("paired", national, "fay", cholesterol, "binomial", converted("Fay", fay.rho = 0.3)),
  "sdr" = replicated("clustered", clustered, "sdr", "ell ~ meals + offset(log(enroll))", "poisson", successive),
  "bootstrap" = replicated("clustered", clustered, "bootstrap", scores, "gaussian", converted("subbootstrap", replicates = 30))
)
for (rule in c("adjust", "average", "certainty", "remove")) {
  design <- c(national, lonely_psu = rule)
  cases[[paste("lonely", rule)]] <- linearised("lonely", design, cholesterol, "binomial")
  cases[[paste("lonely", rule, "with fpc")]] <- linearised("lonely", c(design, fpc = "count"), cholesterol, "binomial")
}

fit <- svyglm(met_target ~ ell + meals, describe("stratified", stratified), family = quasibinomial(),
              control = list(epsilon = 1e-15, maxit = 200))
predicted <- predict(fit, head(frames$simple), type = "response")
write_json(list(survey = as.character(packageVersion("survey")), cases = cases,
                prediction = list(estimate = unname(coef(predicted)), sd = as.numeric(SE(predicted)))),
           "tests/reference/survey.json", auto_unbox = TRUE, digits = I(12))

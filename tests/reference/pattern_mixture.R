# The authors' scripts (github.com/bradytwest/IndicesOfNISB) on the California schools.
# From the repository's root: Rscript tests/reference/pattern_mixture.R DIRECTORY_OF_THE_SCRIPTS
# They need the packages mnormt, nlme, ggplot2 and magrittr as well.
suppressMessages({library(jsonlite); library(mvtnorm); library(MCMCpack)})
for (script in c("smub_functions_V4.R", "mubp_functions.R", "proxyDrawsMUBP_sumstats.R", "mub_reg_v3.R"))
  suppressWarnings(suppressMessages(source(file.path(commandArgs(TRUE)[1], script))))

schools <- read.csv("surveyblend/datasets/data/schools_population.csv")
chosen <- schools$snum %% 10 < ifelse(schools$api00 > 700, 4, 2)
Z <- model.matrix(~ stype + meals + ell, schools)[, -1]
inside <- Z[chosen, ]; outside <- Z[!chosen, ]
n <- sum(chosen); rest <- sum(!chosen); phi <- c(0, 0.5, 1)
tails <- function(draws) unname(quantile(draws, c(0.025, 0.5, 0.975)))

joint <- cbind(schools$api00[chosen], inside)
invisible(capture.output(continuous <- nisb_bayes(
  list(mean_YZ_selected = colMeans(joint), var_YZ_selected = var(joint), n1 = n),
  list(mean_Z_no_selected = colMeans(outside), var_Z_no_selected = var(outside), n0 = rest),
  ndraws = 20000, random_seed = 1, create_plot = FALSE, sig_digits_return = 9)))

regression <- mub_reg(list(n_s = n, mean_YZA_s = colMeans(joint), var_YZA_s = var(joint)),
                      list(n_ns = rest, mean_ZA_ns = colMeans(outside), var_ZA_ns = var(outside)), 2)

event <- as.integer(schools$api00[chosen] > 800)
probit <- glm(event ~ inside, family = binomial("probit"), control = list(epsilon = 1e-12))
proxy <- drop(cbind(1, outside) %*% coef(probit))
two_step <- lapply(phi, function(value)
  mle2stepMUBP_more(probit$linear.predictors, event, mean(proxy), var(proxy), mean(chosen), value))
set.seed(1)
sampled <- proxyDrawsMSB(event, inside, n, colMeans(outside), var(outside), rest, drawphi = TRUE, nreps = 3000)

write_json(list(
  smub = unname(continuous$smub_point_est), smab = unname(continuous$smab_point_est),
  mean_posterior = tails(continuous$all_draws$population_mean_Y),
  coefficient_difference = unname(regression[, -1]),
  proportion = sapply(two_step, `[[`, "ymean"), mubp = sapply(two_step, `[[`, "mubp"), rho = two_step[[1]]$rho_0,
  observed_proportion = mean(event), sampler_selected_proportion = tails(sampled$muY_0),
  sampler_bias = tails(sampled$msb)
), "tests/reference/pattern_mixture.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)

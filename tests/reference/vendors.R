# Vendor averaging by glm, svyglm and glmnet. Run from the repository's root; writes vendors.json.
# The five "vendors" are slices of the school population, each leaning its own way.
suppressMessages({library(survey); library(glmnet); library(jsonlite)})
population <- read.csv("surveyblend/datasets/data/schools_population.csv")
reference <- read.csv("surveyblend/datasets/data/schools_stratified.csv")
design <- svydesign(~1, strata = ~stype, weights = ~pw, data = reference)
lean <- with(population, list(api99 > 500, api99 < 800, awards == 1 | snum %% 2 == 0, api00 - api99 < 70, snum > 0))
vendors <- lapply(1:5, function(k) population[population$snum %% 5 == k - 1 & lean[[k]], ])
folds <- reference$snum %% 5 + 1
exact <- list(thresh = 1e-24, maxit = 1e9)
tight <- glm.control(epsilon = 1e-13, maxit = 50)

lasso <- function(columns, target) {
  top <- 2 * max(abs(crossprod(columns, target))) / length(target)
  penalties <- top * min(1e-4, 0.02 * min(colMeans((columns - target)^2)) / top)^seq(0, 1, length.out = 100)
  cv <- cv.glmnet(columns, target, lambda = penalties / 2, foldid = folds,
                  intercept = FALSE, standardize = FALSE, control = exact)
  shown <- c(10, 50, 75, 90, 100)
  list(penalties = penalties[shown], weights = t(as.matrix(cv$glmnet.fit$beta))[shown, ],
       mse = cv$cvm, se = cv$cvsd, min = 2 * cv$lambda.min, `1se` = 2 * cv$lambda.1se)
}

case <- function(outcome, family) {
  formula <- reformulate(c("meals", "ell", "stype"), outcome)
  survey <- svyglm(formula, design, family = family, control = tight)
  coefs <- sapply(vendors, function(rows) coef(glm(formula, family, rows, control = tight)))
  eta <- model.matrix(formula, reference) %*% coefs
  own <- as.numeric(model.matrix(formula, reference) %*% coef(survey))
  fitted <- family$linkinv(own)
  means <- family$linkinv(cbind(eta, rowMeans(eta)))
  mean <- svymean(reformulate(outcome), design)
  list(outcome = outcome, coef = t(coefs), rrmse = sqrt(colMeans((means - fitted)^2)) / mean(fitted),
       means = c(apply(means, 2, weighted.mean, reference$pw), coef(mean)), mean_se = as.numeric(SE(mean)),
       response = lasso(family$linkinv(eta), fitted),
       link = lasso(family$mu.eta(own) * eta, family$mu.eta(own) * own))
}

results <- list(gaussian = case("api00", gaussian()), binomial = case("met_target", quasibinomial()),
                poisson = case("enroll", quasipoisson()), glmnet = as.character(packageVersion("glmnet")))
write_json(results, "tests/reference/vendors.json", auto_unbox = TRUE, digits = I(12))

# Writes the California schools files and cholesterol.csv from the data of the R package survey (4.5).
# From the repository's root: Rscript datasets/prepare_survey_data.R
data(api, package = "survey")
data(nhanes, package = "survey")

store <- function(frame, name) {
  path <- file.path("surveyblend", "datasets", "data", paste0(name, ".csv"))
  write.csv(frame, path, row.names = FALSE, na = "", quote = FALSE)
}

schools <- function(frame, design = character()) {
  frame$met_target <- as.integer(frame$sch.wide == "Yes")
  frame$awards <- as.integer(frame$awards == "Yes")
  frame$avg_ed <- round(frame$avg.ed, 2)
  frame$county <- frame$cname
  frame[design] <- lapply(frame[design], as.numeric)
  frame[c("snum", "dnum", "county", "stype", "api00", "api99", "met_target", "awards",
          "meals", "ell", "mobility", "avg_ed", "full", "enroll", design)]
}

store(schools(apipop), "schools_population")
store(schools(apisrs, c("pw", "fpc")), "schools_simple")
store(schools(apistrat, c("pw", "fpc")), "schools_stratified")
store(schools(apiclus1, c("pw", "fpc")), "schools_clustered")
store(schools(apiclus2, c("pw", "fpc1", "fpc2")), "schools_two_stage")

store(with(nhanes, data.frame(
  high_cholesterol = HI_CHOL,
  age_group = c("0-19", "20-39", "40-59", "60+")[agecat],
  female = as.integer(RIAGENDR == 2),
  race = c("Hispanic", "White", "Black", "Other")[race],
  weight = round(WTMEC2YR, 6),
  stratum = SDMVSTRA,
  psu = SDMVPSU
)), "cholesterol")

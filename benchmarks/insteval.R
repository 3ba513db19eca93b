# Arguments: CSV FORMULA. Prints the fit's seconds, then its estimates and standard errors as CSV.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], colClasses = c(s = "factor", d = "factor", dept = "factor"))
formula <- as.formula(arguments[2])

# At its fastest: the derivatives serve only its convergence check.
control <- lmerControl(calc.derivs = FALSE)
seconds <- system.time(fit <- lmer(formula, data, control = control))[["elapsed"]]

# lmer gives no standard errors for the sds, so they come from the curvature of its criterion.
theta <- getME(fit, "theta")
theta_se <- sqrt(diag(2 * solve(optimHess(theta, update(fit, devFunOnly = TRUE)))))
rows <- c(
  sprintf("coef[%s]", gsub("[()]", "", names(fixef(fit)))),
  sprintf("group_sd[Intercept | %s]", names(getME(fit, "cnms"))),
  "noise_sd"
)
estimate <- c(fixef(fit), sigma(fit) * c(theta, 1))
se <- c(sqrt(diag(vcov(fit))), sigma(fit) * c(theta_se, 1 / sqrt(2 * nobs(fit))))
writeLines(format(seconds))
write.csv(data.frame(mean = estimate, sd = se, row.names = rows))

# Node-wise logistic lasso, chosen by EBIC with gamma = 0.25 and joined by the AND rule
# (van Borkulo et al. 2014). Prints the seconds, and then whether each pair is an edge.
suppressMessages(library(glmnet))
x <- as.matrix(read.table(file("stdin")))
n <- ncol(x)
chosen <- matrix(FALSE, n, n)
seconds <- system.time(for (i in seq_len(n)) {
  path <- glmnet(x[, -i], x[, i], family = "binomial")
  ebic <- deviance(path) + path$df * (log(nrow(x)) + 0.5 * log(n - 1))
  chosen[i, -i] <- path$beta[, which.min(ebic)] != 0
})[["elapsed"]]
cat(seconds, as.integer((chosen & t(chosen))[lower.tri(chosen)]))

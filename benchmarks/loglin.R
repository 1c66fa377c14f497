# The pairwise model by iterative proportional fitting. Reads each state's count, and prints the
# seconds and then the fitted probabilities.
counts <- scan(file("stdin"), quiet = TRUE)
n <- log2(length(counts))
margins <- combn(n, 2, simplify = FALSE)
seconds <- system.time(
  fit <- loglin(array(counts, rep(2, n)), margins, fit = TRUE, eps = 1e-6 * sum(counts),
                iter = 1000, print = FALSE)$fit
)[["elapsed"]]
cat(seconds, format(fit / sum(fit), digits = 12))

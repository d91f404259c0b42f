# grf at its defaults. Reads and writes CSV files in the folder given as the argument.
library(grf)
setwd(commandArgs(trailingOnly = TRUE)[1])
read <- function(name) as.matrix(read.csv(paste0(name, ".csv"), header = FALSE))
observed <- read("observed")
everything <- read("everything")
test <- read("test")
Y <- observed[, 1]
W <- observed[, 2]
# The same 500-tree forests that causal_forest grows itself, here on the controls too.
centre <- function(y) {
  predict(regression_forest(everything, y, num.trees = 500, ci.group.size = 1, seed = 1))$predictions
}
forest <- causal_forest(everything[, seq_len(ncol(test))], Y, W, Y.hat = centre(Y), W.hat = centre(W), seed = 1)
write.csv(predict(forest, test, estimate.variance = TRUE), "effects.csv", row.names = FALSE)
write.csv(data.frame(score = get_scores(forest)), "scores.csv", row.names = FALSE)

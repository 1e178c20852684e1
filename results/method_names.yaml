# The name of each method on the leaderboard, and the folders of its records. A * matches any text.
# `make results` moves a study's record to evidence/ unless it is listed here.

Softmax:
  - camvid-quick-baseline-seed?-test
  - chase-db1-quick-softmax-seed*
  - scenes-quick-baseline-seed*
Softmax with Dice loss: chase-db1-quick-softmax-and-dice-seed*
Constant variance:
  - nyuv2-quick-baseline-seed?-test
  - scenes-depth-quick-baseline-seed*
Temperature scaling: camvid-quick-baseline-seed?-test-recalibrated
Deep ensemble:
  - camvid-quick-baseline-ensemble-test
  - nyuv2-quick-baseline-ensemble-test
Last-layer Laplace:
  - camvid-quick-novelty-seed?-test-T6-laplace
  - nyuv2-quick-novelty-seed?-test-T6-laplace
Stochastic segmentation network: chase-db1-quick-ssn-seed*
Conformal prediction:
  - nyuv2-quick-T10-recalibrated-conformal-0.9
  - scenes*-quick-both-seed?-test-recalibrated-conformal-0.9

# Kendall and Gal's models with epistemic uncertainty, with aleatoric uncertainty, and with both.
MC dropout:
  - camvid-quick-epistemic-seed?-test
  - chase-db1-quick-dropout-seed*
  - nyuv2-quick-epistemic-seed?-test
  - scenes*-quick-epistemic-seed*
Logit noise:
  - camvid-quick-aleatoric-seed?-test
  - chase-db1-quick-logit-noise-seed*
  - scenes-quick-aleatoric-seed*
Heteroscedastic regression:
  - nyuv2-quick-aleatoric-seed?-test
  - scenes-depth-quick-aleatoric-seed*
MC dropout + logit noise:
  - camvid-quick-both-seed?-test
  - scenes-quick-both-seed?-test
  - scenes-quick-both-seed?-ood
MC dropout + heteroscedastic regression:
  - nyuv2-quick-both-seed?-test
  - nyuv2-quick-laina
  - scenes-depth-quick-both-seed?-test
  - scenes-depth-quick-both-seed?-ood
Deep ensemble + MC dropout: scenes*-quick-both-ensemble-test
Distilled MC dropout:
  - camvid-quick-distilled
  - nyuv2-quick-distilled

# The best recipes for a CPU. The other rows of CamVid and NYUv2 are on DINOv2-small.
MC dropout + logit noise, DINOv2-base: camvid-best-cpu
MC dropout + heteroscedastic regression, DINOv2-base: nyuv2-best-cpu-both-seed*
Test-time augmentation, DINOv2-base: nyuv2-best-cpu-frozen-seed?-test-laina-recalibrated

# The default novelty map, on sets of anomalies.
k-NN + max logit, DINOv2-small: camvid-quick-novelty-seed?-*-anomaly-test-T5
k-NN + max logit, DINOv2-base: camvid-base-novelty-seed?-*-anomaly-test-T5

# The map of unknown objects.
k-NN + border prior, DINOv2-small: camvid-quick-objects-*-anomaly

about: Ways to model ambiguity, against the two raters of CHASE_DB1. Dropout is the recipe as it is.
recipes: [chase-db1/quick]
methods:
  dropout: {}
  ssn: {likelihood.name: ssn, model.dropout: 0, eval.novelty: null}
  logit noise: {likelihood.name: logit_noise, model.dropout: 0, eval.novelty: null}
  softmax: {model.dropout: 0, eval.novelty: null}
  softmax and dice: {train.dice_weight: 1, model.dropout: 0, eval.novelty: null}
seeds: [0, 1]

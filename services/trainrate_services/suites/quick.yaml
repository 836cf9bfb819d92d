# A first look, in under a minute on two cores.
# A shorter run would give an interval that is needlessly wide.
options: {duration: 5, sample_duration: 0.15}
workloads: [polynomial, vae, word_lm, reinforce]

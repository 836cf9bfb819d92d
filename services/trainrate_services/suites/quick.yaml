# A first look, in under a minute on two cores.
options: {duration: 3, sample_duration: 0.15}
workloads: [polynomial, vae, word_lm, reinforce]

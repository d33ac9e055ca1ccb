# Widths of latent.fno_gino_model.
debug: {dim: 16}
dim64: {dim: 64}
dim86: {dim: 86}
dim96: {dim: 96}
dim128: {dim: 128}

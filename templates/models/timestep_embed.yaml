# Widths of the conditioners, by the names of vision transformers.
debug: {dim: 16}
tiny: {dim: 192}
small: {dim: 384}
base: {dim: 768}
large: {dim: 1024}
huge: {dim: 1280}

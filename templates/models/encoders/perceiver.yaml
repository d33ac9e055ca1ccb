# Sizes of encoders.rans_perceiver.
debug: {dim: 16, num_attn_heads: 2}
dim192: {dim: 192, num_attn_heads: 3}
dim256: {dim: 256, num_attn_heads: 4}
dim384: {dim: 384, num_attn_heads: 6}
dim512: {dim: 512, num_attn_heads: 8}
dim768: {dim: 768, num_attn_heads: 12}
dim1024: {dim: 1024, num_attn_heads: 16}
dim1280: {dim: 1280, num_attn_heads: 16}
dim1536: {dim: 1536, num_attn_heads: 16}
dim2048: {dim: 2048, num_attn_heads: 16}
tiny: {dim: 192, num_attn_heads: 3}
small: {dim: 384, num_attn_heads: 6}
base: {dim: 768, num_attn_heads: 12}
large: {dim: 1024, num_attn_heads: 16}
huge: {dim: 1280, num_attn_heads: 16}

# Sized for a CPU. The paper's size is model=gean_paper.
name: gean
width: 32
edge_width: 16
layers: 3
heads: 4

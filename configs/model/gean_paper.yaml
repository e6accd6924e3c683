# For a GPU.
name: gean
width: 256
edge_width: 64
layers: 8
heads: 4

name: gat
width: 32
edge_width: 16
layers: 3
heads: 4

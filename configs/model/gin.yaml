name: gin
width: 32
edge_width: 16
layers: 3

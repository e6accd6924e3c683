name: mlp
width: 256
layers: 2

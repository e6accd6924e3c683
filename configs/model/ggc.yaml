name: ggc
width: 32
layers: 3

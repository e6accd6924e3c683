bf16: false
compile: false
replay: false
workers: 0

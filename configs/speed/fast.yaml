# For a GPU with bfloat16. Compiling takes half a minute or more, and needs a C++ compiler.
bf16: true
compile: true
replay: true # CUDA graphs of the encoder
workers: 2 # processes that prepare batches ahead

name: nvp
temperature: 0.005
examples: 2000 # 0 ranks by output alone, as the paper does

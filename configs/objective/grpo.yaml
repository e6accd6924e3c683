name: grpo
group: 8
clip: 0.2
target_kl: 0.03
entropy: 0.0

name: ppo
group: 1
clip: 0.2
target_kl: 0.03
entropy: 0.01
gamma: 0.9
gae_lambda: 0.9

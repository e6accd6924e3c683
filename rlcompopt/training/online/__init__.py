"""Learning to choose single passes from the policy's own episodes: PPO and GRPO."""

from collections.abc import Iterator

import gymnasium
import torch
from torch import nn
from torch.distributions import Categorical

TARGET = 5
PRESET = "standard"
PARAMS: dict[str, object] = {}


def steps() -> Iterator[int]:
    env = gymnasium.make("CartPole-v1")
    policy = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
    observation, _ = env.reset(seed=0)
    while True:
        log_probs, rewards, ends = [], [], []
        for _ in range(500):
            distribution = Categorical(logits=policy(torch.from_numpy(observation)))
            action = distribution.sample()
            log_probs.append(distribution.log_prob(action))
            observation, reward, terminated, truncated, _ = env.step(action.item())
            rewards.append(float(reward))
            ends.append(terminated or truncated)
            if terminated or truncated:
                observation, _ = env.reset()
        to_go, total = [], 0.0
        for reward, end in zip(reversed(rewards), reversed(ends), strict=True):
            total = reward + (0 if end else 0.99 * total)
            to_go.append(total)
        returns = torch.tensor(to_go[::-1])
        returns = (returns - returns.mean()) / (returns.std(correction=0) + 1e-8)
        loss = -(torch.stack(log_probs) * returns).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield len(rewards)

from collections.abc import Iterator
from typing import Any

import ale_py
import gymnasium
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.distributions import Categorical

TARGET = 1.4
PRESET = "standard"
PARAMS: dict[str, object] = {}
ENVS, STEPS = 16, 128


class Frames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The usual preprocessing. gymnasium's own wrapper needs OpenCV, so Pillow resizes here."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)

    def shrink(self, screen: Any) -> Any:
        return np.asarray(Image.fromarray(screen).resize((84, 84), Image.Resampling.BOX))

    def reset(self, **options: Any) -> Any:
        screen, info = self.env.reset(**options)
        for _ in range(self.np_random.integers(30)):
            screen, *_ = self.env.step(0)
        return self.shrink(screen), info

    def step(self, action: Any) -> Any:
        screens, total = [], 0.0
        for _ in range(4):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            total += float(reward)
            if terminated or truncated:
                break
        return self.shrink(np.max(screens[-2:], axis=0)), total, terminated, truncated, info


def make_env() -> gymnasium.Env[Any, Any]:
    env = gymnasium.make("PongNoFrameskip-v4", obs_type="grayscale")
    return gymnasium.wrappers.FrameStackObservation(Frames(env), 4)


def steps() -> Iterator[int]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    envs = gymnasium.vector.SyncVectorEnv([make_env] * ENVS, autoreset_mode="SameStep")
    body = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, stride=4), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(7 * 7 * 64, 512), nn.ReLU()),
    )
    actor, critic = nn.Linear(512, 6), nn.Linear(512, 1)
    parts = nn.ModuleList([body, actor, critic])
    optimizer = torch.optim.Adam(parts.parameters(), lr=7e-4, eps=1e-5)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, 10_000_000 // (ENVS * STEPS))

    def think(frames: torch.Tensor) -> tuple[Categorical, torch.Tensor]:
        features = body(frames / 255)
        return Categorical(logits=actor(features)), critic(features).squeeze(1)

    frames = torch.zeros(STEPS, ENVS, 4, 84, 84)
    actions = torch.zeros(STEPS, ENVS, dtype=torch.long)
    log_probs, rewards, ends, advantages = torch.zeros(4, STEPS, ENVS)
    values = torch.zeros(STEPS + 1, ENVS)
    latest = torch.Tensor(envs.reset(seed=0)[0])
    while True:
        with torch.no_grad():
            for step in range(STEPS):
                frames[step] = latest
                policy, values[step] = think(latest)
                actions[step] = policy.sample()
                log_probs[step] = policy.log_prob(actions[step])
                seen, reward, terminated, truncated, _ = envs.step(actions[step].numpy())
                latest = torch.Tensor(seen)
                rewards[step] = torch.tensor(np.sign(reward))
                ends[step] = torch.tensor(terminated | truncated)
            values[STEPS] = think(latest)[1]
        advantage = torch.zeros(ENVS)
        for step in reversed(range(STEPS)):
            going_on = 1 - ends[step]
            surprise = rewards[step] + 0.99 * values[step + 1] * going_on - values[step]
            advantages[step] = advantage = surprise + 0.99 * 0.95 * going_on * advantage
        old_values = values[:-1].flatten()
        returns = old_values + advantages.flatten()
        gains = (advantages.flatten() - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        for _ in range(4):
            for rows in torch.randperm(STEPS * ENVS).chunk(4):
                policy, value = think(frames.flatten(0, 1)[rows])
                ratio = (policy.log_prob(actions.flatten()[rows]) - log_probs.flatten()[rows]).exp()
                gain = torch.min(ratio * gains[rows], ratio.clamp(0.9, 1.1) * gains[rows])
                near = old_values[rows] + (value - old_values[rows]).clamp(-0.1, 0.1)
                error = torch.max((value - returns[rows]) ** 2, (near - returns[rows]) ** 2) / 2
                loss = -gain.mean() + 0.5 * error.mean() - 0.01 * policy.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parts.parameters(), 0.5)
                optimizer.step()
        schedule.step()
        yield STEPS * ENVS

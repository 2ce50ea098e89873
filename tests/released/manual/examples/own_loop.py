"""Augmentation encodings in a plain PyTorch loop. Replace the clips and the encoder with your own."""

import torch
from torch import nn

import augenc

torch.manual_seed(0)
patches = torch.randint(256, (64, 1, 3, 2, 2), dtype=torch.uint8)
clips = patches.repeat_interleave(16, -1).repeat_interleave(16, -2).repeat(1, 12, 1, 1, 1)  # [N, T, C, H, W]
encoder = nn.Sequential(nn.Conv3d(3, 32, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten())

augmentations = [{"name": "time_shift", "encode": True}, {"name": "crop"}, {"name": "flip", "encode": True}]
views = augenc.Views(augmentations, modality="video", size=16, frames=4, seed=0)
head = augenc.Head(32, views.encoded, width=64)
optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=2e-3)

for step in range(60):
    first, second = views(clips[torch.randperm(len(clips))[:32]], step)
    features = encoder(torch.cat([first.data, second.data]).transpose(1, 2))  # Conv3d wants [B, C, T, H, W]
    loss = augenc.cate_loss(head, *features.chunk(2), first.params, second.params)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

"""Augmentation encodings in a Lightning module, on any number of devices. Replace the images and the encoder."""

import lightning
import torch
from torch import nn

import augenc


class Pretraining(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 32, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.views = augenc.Views([{"name": "crop"}, {"name": "flip", "encode": True}], modality="image", size=16)
        self.head = augenc.Head(32, self.views.encoded, width=64)

    def training_step(self, images):
        views = self.views(images, step=self.global_step * self.trainer.world_size + self.global_rank)
        own = self.encoder(torch.cat([view.data for view in views])).chunk(2)
        # Every device's samples serve as negatives, so the loss needs their features and their parameters.
        features = [augenc.gather(rows)[0] for rows in own]
        params = [
            {
                name: {key: augenc.gather(rows)[0] for key, rows in view.params[name].items()}
                for name in self.head.encoded
            }
            for view in views
        ]
        loss = augenc.cate_loss(self.head, *features, *params)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-3)


if __name__ == "__main__":
    lightning.seed_everything(0)
    patches = torch.randint(256, (64, 3, 2, 2), dtype=torch.uint8)
    images = patches.repeat_interleave(16, -1).repeat_interleave(16, -2)  # [N, C, H, W]
    trainer = lightning.Trainer(max_epochs=30, logger=False, enable_checkpointing=False)
    trainer.fit(Pretraining(), torch.utils.data.DataLoader(images, batch_size=32, shuffle=True))
    print(f"final loss {trainer.callback_metrics['loss']:.3f}")

"""The modality: how to read a sound, how to draw it, and where to start."""

import wave

import av
import numpy as np

import augenc
from augenc_audio.spectrogram import HOP_SECONDS, LogMel

TABLES = "".join(f'[[augmentations]]\nname = "{name}"\n\n' for name in ("pitch", "delay", "equalizer", "hiss", "gain"))
TABLES += '[backbone]\nname = "log_mel"\n\n[objective]\nname = "cate"\nhead = { width = 64, layers = 1 }\n'


class Audio(augenc.Modality):
    """Sound files of any common format, mixed down to one channel."""

    name = "audio"
    axes = "TC"
    suffixes = frozenset({".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"})
    starter = {"data": {"kind": "files", "modality": "audio"}, "augmentation": "delay", "backbone": "log_mel"}

    def read(self, file):
        # The prefix and the whitelist keep FFmpeg from taking a file's name or contents for an address.
        try:
            with av.open(f"file:{file}", options={"protocol_whitelist": "file"}, metadata_errors="ignore") as sound:
                if not sound.streams.audio:
                    raise augenc.AugencError("it has no sound track")
                to_float = av.AudioResampler(format="fltp")
                frames = [part for frame in sound.decode(audio=0) for part in to_float.resample(frame)]
        except av.FFmpegError as error:
            raise augenc.AugencError(f"it cannot be decoded ({error.strerror})") from error
        if not frames:
            raise augenc.AugencError("its sound track is empty")
        mono = np.concatenate([frame.to_ndarray().mean(axis=0) for frame in frames])
        return mono[:, None], frames[0].sample_rate

    def draw(self, axes, sample, spec):
        levels = LogMel(spec.rate)(sample[None])[0].numpy()
        extent = (0, levels.shape[1] * HOP_SECONDS, 0, len(levels))
        axes.imshow(levels, origin="lower", aspect="auto", extent=extent, cmap="magma", vmin=-90, vmax=-10)
        axes.set_ylabel("mel band", fontsize=7)
        axes.xaxis.set_major_formatter("{x:g} s")
        axes.tick_params(labelsize=7)

    def specimen(self):
        return augenc.InputSpec(modality=self.name, channels=1, frames=2000, rate=8000)

    def first_recipe(self, dataset, given, device):
        corpus = dataset.open(test=False)
        sounds = corpus.splits["train"]
        seconds = float(np.quantile(sounds.lengths.numpy(), 0.95)) / corpus.spec.rate
        rate = given.get("rate", min(corpus.spec.rate, 16000))
        return augenc.Recipe(
            found=f"{len(sounds)} sounds to train on, most of them under {seconds:.1f} seconds",
            samples=len(corpus.pretraining),
            classes=corpus.target.width,
            data={"rate": rate, "window": round(rate * np.clip(round(seconds, 1), 0.2, 2))},
            comments={"rate": "samples per second; other rates are resampled", "window": "samples in a view"},
            tables=TABLES,
            lr=5e-3,
        )

    def write_samples(self, folder):
        rng, seconds = np.random.default_rng(0), np.arange(4000) / 8000
        for label, slope in {"rising": 600, "falling": -600}.items():
            (folder / label).mkdir(parents=True)
            for number in range(20):
                tone = np.sin(2 * np.pi * (rng.uniform(700, 1000) + slope * seconds) * seconds)
                with wave.open(str(folder / label / f"{number}.wav"), "wb") as file:
                    file.setparams((1, 2, 8000, 0, "NONE", ""))
                    file.writeframes((8000 * tone * np.hanning(len(tone))).astype("<i2").tobytes())


@augenc.hookimpl
def augenc_modalities():
    return [Audio]

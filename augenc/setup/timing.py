"""Choose the rate and the window that keep a series' signal, from its spectrum and its rhythms.

The window comes first: it must hold the slow rhythms, those of the envelope too, as when a bearing knocks or a muscle
works in bursts. The rate is then halved for as long as the window is needlessly many samples and next to nothing of
the spectrum is lost.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median, median_high, median_low

import numpy as np

from augenc.setup.names import Guesses
from augenc.setup.sensor_keys import GAP_SECONDS, MAX_UPSAMPLING

SHORT_WINDOW, LONG_WINDOW, LONGEST_WINDOW = 100, 400, 3200  # samples
FEWEST_CYCLES, WANTED_CYCLES = 2, 16  # of a rhythm
NOISE_CYCLES = 64  # of the median frequency: a level is then known to a tenth
PROMPT_SECONDS = 2  # a longer window blurs a timeline, so only a rhythm's fewest cycles may ask for one
BLUR = 0.3  # of a number's deviation, by which it may change within a window
MOST_LOST = 0.1  # of any channel's power
PASSBAND = 0.4  # of the rate; the resampler's filter weakens what lies above
GAP_STEPS, GAP_SHARE = 5, 0.25  # a gap that is bridged: at least in recorded samples, at most of a window

MOST_CLASSES = 32
MOST_VALUES = 1 << 24  # of all pieces; each class keeps at least one
BRIEFEST_CLASS = 25  # samples; a class with shorter stretches, such as a marker, does not shorten every window
SHORT_STRETCHES = 0.25  # the share of a class's stretches that may be too short for a window

BANDS_PER_OCTAVE, OCTAVES = 6, 18
SLOWEST_BIN = 3  # cycles in a periodogram; anything slower cannot be told from a drift
FEWEST_PERIODOGRAMS = 4
PROMINENCE = 4  # how many times as dense as its surroundings a peak is
FAINTEST_PEAK, FAINTEST_RHYTHM = 1e-3, 0.02  # shares of a channel's power

# In cycles per sample.
EDGES = 0.5 * 2 ** (np.arange(-BANDS_PER_OCTAVE * OCTAVES, 1) / BANDS_PER_OCTAVE)
WIDTHS, CENTRES = np.diff(EDGES), np.sqrt(EDGES[1:] * EDGES[:-1])


@dataclass(frozen=True)
class Piece:
    """An unbroken part of a recording, within one label."""

    signal: np.ndarray  # [T, C]
    rate: float  # as recorded
    stretch_seconds: float  # of the whole stretch with this label


@dataclass(frozen=True)
class Pieces:
    """A bounded sample of the training signal, at one rate.

    Attributes:
        classes: For each class, unbroken pieces [T, C]. In data without classes, each piece stands for one.
        rate: Their samples per second: that of a typical recording.
        longest: The longest window, in those samples, that fits into most stretches of every class.
        steady: The seconds that a window may last without blurring what is predicted.
    """

    classes: list[list[np.ndarray]]
    rate: float
    longest: int
    steady: float = PROMPT_SECONDS

    @classmethod
    def of(cls, classes: Sequence[Sequence[Piece]], rates: Sequence[float]) -> "Pieces":
        """Bring the pieces of each class, or of all the data as one class, to the typical one of the `rates`."""
        rate = _rounded(min(median_low(rates), int(MAX_UPSAMPLING) * min(rates)))
        lengths = [round(rate * np.quantile([p.stretch_seconds for p in found], SHORT_STRETCHES)) for found in classes]
        longest = min(length for length in lengths if length >= min(BRIEFEST_CLASS, max(lengths)))
        classes = classes if len(classes) > 1 else [[piece] for piece in classes[0]]
        classes = classes[:: math.ceil(len(classes) / MOST_CLASSES)]
        return cls([_at_rate(found, rate, MOST_VALUES // len(classes)) for found in classes], rate, longest)


def _rounded(rate: float) -> float:
    """A measured rate, as the round number that the device was probably set to."""
    round_number = float(f"{rate:.2g}")
    return round_number if abs(round_number / rate - 1) < 0.003 else float(f"{rate:.4g}")


def _at_rate(pieces: Sequence[Piece], rate: float, most_values: int) -> list[np.ndarray]:
    """Resample the first pieces, as many as have about `most_values` together."""
    from scipy.signal import resample  # slow to import, and video never needs it

    count = 1 + int(np.cumsum([each.signal.size for each in pieces]).searchsorted(most_values))
    return [
        each.signal
        if abs(each.rate / rate - 1) < 0.05
        else resample(each.signal, max(2, round(len(each.signal) * rate / each.rate)))
        for each in pieces[:count]
    ]


@dataclass(frozen=True)
class Timing:
    """How to cut a series into windows.

    Attributes:
        rate: Samples per second.
        window: Samples.
        lost: The share of the power that lies above half the rate, on average over classes and channels.
        rhythm: The frequency in Hz of a typical class's slowest strong rhythm, if there is one.
    """

    rate: float
    window: int
    lost: float
    rhythm: float | None

    def keys(self, window: int, recorded: float) -> Guesses:
        """The keys of `[data]`, for this or the user's `window`, and for data that was `recorded` at so many Hz."""
        gap = max(min(GAP_SECONDS, GAP_SHARE * window / self.rate), GAP_STEPS / recorded)
        return {
            "rate": (int(self.rate) if self.rate % 1 == 0 else self.rate, "everything is resampled to this many Hz"),
            "window": (window, "samples; it should hold a whole cycle of what you want to tell apart"),
            "hop": (window // 2, ""),
            "max_gap": (float(f"{gap:.2g}"), "seconds; a longer gap cuts a recording"),
        }

    def reasons(self, window: int, recorded: float) -> list[str]:
        """Two sentences: what the rate drops, and what the window holds."""
        rate = "keeps the whole spectrum"
        if self.rate < recorded:
            rate = f"drops the {self.lost:.1%} of the power that lies above {self.rate / 2:.4g} Hz"
        seconds = window / self.rate
        holds = "the signal has no clear rhythm"
        if self.rhythm:
            holds = f"that is {seconds * self.rhythm:.3g} cycles of its rhythm at about {self.rhythm:.2g} Hz"
        return [f"A rate of {self.rate:.5g} Hz {rate}.", f"A window lasts {seconds:.3g} s; {holds}."]


@dataclass(frozen=True)
class _Spectrum:
    """The power of C channels in the B bands between `EDGES`."""

    shares: np.ndarray  # of each channel's power, [C, B]
    power: np.ndarray  # of a typical stretch, [C]
    length: int  # of the periodograms that were averaged
    count: int  # of those

    @classmethod
    def of(cls, pieces: Sequence[np.ndarray]) -> "_Spectrum":
        """Average over pieces [T, C]. Each stretch counts alike, or one jolt would outweigh an hour of quiet work."""
        from scipy.signal import spectrogram  # slow to import, and video never needs it

        lengths = [len(piece) for piece in pieces]
        length = max(2, min(median_high(lengths), sum(lengths) // FEWEST_PERIODOGRAMS))
        whole = [piece.T.astype(float) for piece in pieces if len(piece) >= length]
        periodograms = [spectrogram(x, window="hann", nperseg=length, noverlap=0)[2] for x in whole]
        bins = np.concatenate(periodograms, axis=2)[:, 1:] / length  # [C, F, K], without the mean
        power = bins.sum(axis=1, keepdims=True)
        below = np.pad((bins / power.clip(min=np.finfo(float).tiny)).mean(axis=2).cumsum(axis=1), ((0, 0), (1, 0)))
        bin_edges = ((np.arange(below.shape[1]) + 0.5) / length).clip(max=0.5)
        shares = np.diff([np.interp(EDGES, bin_edges, channel) for channel in below])
        return cls(shares, np.median(power[:, 0], axis=1), length, bins.shape[2])

    @cached_property
    def peaks(self) -> list[tuple[float, float]]:
        """Where a channel clearly has more power than to either side: the frequency, and the share of its power."""
        from scipy.signal import find_peaks

        resolved = CENTRES * self.length > SLOWEST_BIN - 1
        centres, variances = CENTRES[resolved], 1 / (self.count * (WIDTHS[resolved] * self.length).clip(min=1))
        found = []
        for shares in self.shares[:, resolved] if resolved.any() else ():
            density = np.log(shares / WIDTHS[resolved] + 1e-12)
            # A spectrum may rise up to its end. One that rises towards 0 Hz is a drift.
            places, facts = find_peaks(np.r_[density, density.min()], prominence=math.log(PROMINENCE), width=0)
            by_chance = 3 * np.sqrt(variances[places] + variances[facts["left_bases"]])
            summits = zip(places, facts["left_ips"].astype(int), facts["right_ips"].astype(int) + 2, strict=True)
            for (place, first, last), clear in zip(summits, facts["prominences"] - by_chance, strict=True):
                if clear > math.log(PROMINENCE) and (share := float(shares[first:last].sum())) > FAINTEST_PEAK:
                    found.append((float(centres[place]), share))
        return found

    def rhythms(self) -> list[float]:
        """The frequencies of the peaks that are nearly as strong as the strongest."""
        faintest = max([FAINTEST_RHYTHM, *(share / 2 for _, share in self.peaks)])
        return [frequency for frequency, share in self.peaks if share >= faintest]

    def median_frequency(self) -> float:
        below = self.shares.mean(axis=0).cumsum()
        return float(CENTRES[below.searchsorted(below[-1] / 2)]) if below[-1] else 0.5


def timing_of(pieces: Pieces, rate: float | None = None) -> Timing:
    """Choose the window, and the `rate` unless the user has."""
    classes, recorded, longest = pieces.classes, pieces.rate, pieces.longest
    spectra = [_Spectrum.of(signals) for signals in classes]
    envelopes = [_Spectrum.of([_envelope(signal) for signal in signals]) for signals in classes]
    peaks = [a.rhythms() + b.rhythms() for a, b in zip(spectra, envelopes, strict=True)]
    rhythms = [min(found) for found in peaks if found]
    rhythm, middle = median_high(rhythms or [math.inf]), median(each.median_frequency() for each in spectra)
    wanted = max(NOISE_CYCLES / middle, WANTED_CYCLES / min(rhythms or [math.inf]))
    span = max(min(wanted, max(PROMPT_SECONDS, pieces.steady) * recorded), FEWEST_CYCLES / rhythm)
    span = SHORT_WINDOW * 2 ** max(0, round(math.log2(span / SHORT_WINDOW)))
    while span > SHORT_WINDOW and span > longest / 2:  # so that a stretch gives several windows
        span //= 2
    span = min(span, longest)
    # White noise may go to make a window short, unless knocks hide in it; and always if no window would be long enough.
    with_noise = (
        min(span, FEWEST_CYCLES / rhythm) / LONGEST_WINDOW if any(map(_knocks, classes)) else span / LONG_WINDOW
    )
    step = recorded / rate if rate else _coarsest_step(spectra, span / SHORT_WINDOW, with_noise)
    window = min(max(2, round(span / step)), LONGEST_WINDOW)
    lost = _above(np.stack([each.shares for each in spectra]), 0.5 / step).mean()
    return Timing(recorded / step, window, float(lost), rhythm * recorded if rhythms else None)


def steady_steps(numbers: np.ndarray) -> int:
    """The most rows, as a power of two, over which numbers [T, K] hardly change. NaN is missing."""
    steps = len(numbers) // 4
    for column in (column for column in numbers.T if np.isfinite(column).any()):
        known = np.flatnonzero(np.isfinite(column))
        filled, lag = np.interp(np.arange(len(column)), known, column[known]), 1
        while 2 * lag <= steps and np.abs(filled[2 * lag :] - filled[: -2 * lag]).mean() <= BLUR * filled.std():
            lag *= 2
        steps = lag
    return steps


def keeps_signal(pieces: Pieces, rate: float) -> bool:
    """True if resampling to `rate` drops nothing but noise."""
    step = pieces.rate / rate
    return step <= 1 or _keeps([_Spectrum.of(signals) for signals in pieces.classes], step, noise_counts=False)


def _envelope(piece: np.ndarray) -> np.ndarray:
    """[T, C] -> [T, C]: how strong the fast part of the signal is at each moment."""
    from scipy.fft import next_fast_len
    from scipy.signal import hilbert

    changes = np.diff(piece, axis=0, prepend=piece[:1])
    return np.abs(hilbert(changes, next_fast_len(len(changes)), axis=0)[: len(changes)])


def _knocks(pieces: Sequence[np.ndarray]) -> bool:
    """Whether the steps of some channel have clearly heavier tails than those of Gaussian noise."""
    steps = [np.diff(piece.astype(float), axis=0) for piece in pieces]
    squares = np.concatenate([each**2 / (each**2).mean(axis=0).clip(min=np.finfo(float).tiny) for each in steps])
    return bool(((squares**2).mean(axis=0) - 3).max() > 0.1 + 4 * math.sqrt(24 / len(squares)))


def _coarsest_step(spectra: Sequence[_Spectrum], most: float, wanted: float) -> int:
    """How many recorded samples may become one: a power of two up to `most`. Until `wanted`, white noise is no loss."""
    step = 1
    while 2 * step <= most and _keeps(spectra, 2 * step, noise_counts=step >= wanted):
        step *= 2
    return step


def _keeps(spectra: Sequence[_Spectrum], step: float, noise_counts: bool) -> bool:
    """Whether every peak, and nearly all of each channel's power, is left when `step` samples become one."""
    if any(frequency > PASSBAND / step for each in spectra for frequency, _ in each.peaks):
        return False
    shares = np.stack([each.shares for each in spectra])  # [K, C, B]
    if not noise_counts:  # white noise of the same strength in every class tells nothing
        power = np.stack([each.power for each in spectra])[..., None].clip(min=np.finfo(float).tiny)
        floor = np.median((shares * power / WIDTHS)[..., -3 * BANDS_PER_OCTAVE :], axis=2, keepdims=True).min(axis=0)
        shares = (shares - 1.5 * floor * WIDTHS / power).clip(min=0)
    return bool(_above(shares, 0.5 / step).mean(axis=0).max() <= MOST_LOST)


def _above(shares: np.ndarray, frequency: float) -> np.ndarray:
    """[..., B] -> [...]: the share in the bands above a frequency in cycles per sample."""
    return shares[..., frequency < CENTRES].sum(axis=-1)

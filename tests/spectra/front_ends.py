"""Front ends as exporters write them, on a waveform [1, SAMPLES]."""

import numpy as np

SAMPLES, LENGTH, HOP = 400, 80, 40
BINS = LENGTH // 2 + 1
HANN = np.hanning(LENGTH + 1)[:-1]


def ints(*values):
    return np.array(values, np.int64)


def sounds(count, seed):
    """PCM of tones in noise, from full scale to 50 dB below."""
    rng = np.random.default_rng(seed)
    tones = np.sin(rng.uniform(0.1, 3, (count, 1, 1)) * np.arange(SAMPLES))
    loudness = rng.permutation(np.logspace(0, -2.5, count))[:, None, None]
    waves = (0.7 * tones + rng.normal(0, 0.05, tones.shape)) * loudness
    return (np.rint(waves * 2**15) / 2**15).astype(np.float32)


def mel(bands=10):
    """[bins, bands] of triangles."""
    edges = np.geomspace(1, BINS - 1, bands + 2)
    shapes = [np.interp(np.arange(BINS), edges[i : i + 3], [0, 1, 0]) for i in range(bands)]
    return np.transpose(shapes)


def bases(taper=HANN, length=LENGTH, start=0):
    """The cosines' and the sines' [bins, taps], with angles in float32."""
    turns = np.outer(np.arange(length // 2 + 1), start + np.arange(len(taper))).astype(np.float32)
    angles = turns * np.float32(2 * np.pi / length)
    return np.cos(angles) * taper, -np.sin(angles) * taper


def stft(g, x):
    """[1, bins, frames, 2], as torch.stft gives it."""
    y = g.STFT(g.Unsqueeze(x, ints(-1)), np.int64(HOP), HANN, np.int64(LENGTH))
    return g.Transpose(y, perm=[0, 2, 1, 3])


def magnitude(g, x):
    return g.ReduceL2(stft(g, x), axes=[-1], keepdims=0)


def torchaudio_mfcc(g, x):
    x = g.Pad(x, ints(0, LENGTH // 2, 0, LENGTH // 2), mode="reflect")
    power = g.Transpose(g.Pow(magnitude(g, x), 2.0), perm=[0, 2, 1])
    bands = g.Transpose(g.MatMul(power, mel()), perm=[0, 2, 1])
    level = g.Sub(g.Mul(g.Div(g.Log(g.Clip(bands, 1e-10)), np.log(10)), 10.0), 0.0)
    level = g.Max(level, g.Sub(g.ReduceMax(level), 80.0))
    return g.MatMul(np.cos(np.pi * np.outer(range(6), np.arange(10) + 0.5) / 10), level)


def whisper(g, x):
    """It drops the last frame, and takes the parts by index."""
    y = g.Slice(stft(g, x), ints(0), ints(-1), ints(2))
    squares = (g.Pow(g.Gather(y, np.int64(part), axis=3), 2.0) for part in (0, 1))
    bands = g.MatMul(mel().T, g.Add(*squares))
    return g.Div(g.Add(g.Div(g.Log(g.Max(bands, 1e-10)), np.log(10)), 4.0), 4.0)


def softened_magnitudes(g, x):
    power = g.ReduceSum(g.Pow(stft(g, x), 2.0), ints(-1), keepdims=0)
    return g.Log(g.Clip(g.MatMul(mel().T, g.Sqrt(g.Add(power, 1e-9))), 1e-5))


def log_of_scaled_magnitudes(g, x):
    return g.Log(g.Add(g.Mul(magnitude(g, g.Mul(x, 32768.0)), 0.5), 1.0))


def compressed_magnitudes(g, x):
    return g.Pow(magnitude(g, x), 0.3)


def two_convs(g, x):
    x = g.Unsqueeze(x, ints(1))
    re, im = (g.Conv(x, basis[:, None], strides=[HOP], pads=[HOP, HOP]) for basis in bases())
    both = g.Concat(g.Unsqueeze(re, ints(3)), g.Unsqueeze(g.Neg(im), ints(3)), axis=3)
    power = g.ReduceSum(g.Mul(both, both), ints(3), keepdims=0)
    return g.Log(g.Add(g.MatMul(mel().T, power), 1e-6))


def one_conv_of_a_short_window(g, x):
    weights = np.concatenate(bases(np.hamming(50), start=15))[:, None, None]
    y = g.Conv(g.Unsqueeze(x, ints(1, 2)), weights / np.sqrt(LENGTH), strides=[1, HOP])
    re, im = g.Split(y, axis=1, outputs=2)
    return g.Log(g.Add(g.Sqrt(g.Add(g.Mul(re, re), g.Mul(im, im))), 1e-4))


def framed(g, x):
    starts = np.arange(0, SAMPLES - LENGTH + 1, HOP)
    return g.Mul(g.Gather(x, np.add.outer(starts, np.arange(LENGTH)), axis=1), HANN)


def frames_times_interleaved_matrix(g, x):
    y = g.MatMul(framed(g, x), np.stack(bases(np.ones(LENGTH)), 1).reshape(-1, LENGTH).T)
    power = g.ReduceSumSquare(g.Reshape(y, ints(1, -1, BINS, 2)), axes=[3], keepdims=0)
    return g.Log(g.Add(g.MatMul(power, mel()), 1e-6))


def dft_of_frames(g, x):
    y = g.DFT(g.Unsqueeze(framed(g, x), ints(3)), np.int64(LENGTH), axis=2, onesided=1)
    return g.Log(g.Add(g.MatMul(g.ReduceL2(y, axes=[3], keepdims=0), mel()), 1e-6))


def after_pre_emphasis(g, x):
    later, earlier = (g.Slice(x, ints(a), ints(b), ints(1)) for a, b in ((1, SAMPLES), (0, -1)))
    power = g.Pow(magnitude(g, g.Sub(later, g.Mul(earlier, 0.97))), 2.0)
    return g.Log(g.Add(g.MatMul(mel().T, power), 1e-6))


FRONT_ENDS = [
    torchaudio_mfcc, whisper, softened_magnitudes, log_of_scaled_magnitudes, compressed_magnitudes,
    two_convs, one_conv_of_a_short_window, frames_times_interleaved_matrix, dft_of_frames,
    after_pre_emphasis,
]  # fmt: skip


def filtered_and_transformed_back(g, x):
    y = g.DFT(g.Reshape(x, ints(5, LENGTH, 1)), axis=1)
    y = g.DFT(g.Mul(y, np.abs(np.cos(np.pi * np.arange(LENGTH) / LENGTH))[:, None]), inverse=1)
    return g.Gather(y, np.int64(0), axis=2)

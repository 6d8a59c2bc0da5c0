"""What a wrong model of a coin costs, and how many bits a constellation can carry."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.constellations import psk, qam
from fastinfer.information import cross_entropy, entropy, kl_divergence, mutual_information

figure, (coin, channel) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
heads, model = np.linspace(0, 1, 201), [0.3, 0.7]
coins = np.column_stack([heads, 1 - heads])
coin.plot(heads, entropy(coins), label="Entropy")
coin.plot(heads, cross_entropy(coins, model), label="Cross-entropy")
coin.plot(heads, kl_divergence(coins, model), label="Divergence")
coin.set(xlabel="True P(heads)", ylabel="Bits", title="A coin modelled as P(heads) = 0.3")
coin.legend()

snr = np.linspace(-10, 25, 71)
channel.plot(snr, np.log2(1 + 10 ** (snr / 10)), "--", color="0.1", label="Capacity")
for name, c in {"64-QAM": qam(64), "16-QAM": qam(16), "8-PSK": psk(8), "BPSK": psk(2)}.items():
    channel.plot(snr, mutual_information(c, esn0_db=snr), label=name)
channel.set(xlabel="Es/N0 (dB)", ylabel="Bits per symbol", ylim=(0, 7), title="Mutual information")
channel.legend()
figure.savefig("information_rates.png", dpi=110)

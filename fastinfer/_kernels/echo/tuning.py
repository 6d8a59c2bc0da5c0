"""The canceller's tuned constants, and what each trades. None depends on a signal's level.

Rates are for one block, which lasts about 4 ms. Pairs are (slow filter, fast filter).
`tests/echo/test_quality.py` holds the scenes that they must pass.
"""

# The measurement noise, which is near-end speech and background sound.
NOISE_WEIGHT = 6.5, 0.085  # in S; more holds better through double talk, and converges later
NOISE_RATE = 0.4, 0.05  # more reacts sooner to double talk, with a noisier estimate
LEAKAGE_FLOOR = 0.025  # of S's mean over the bins; more guards weak bins, and slows them
VARIANCE_REDUCTION = 0.18, 0.85  # of the textbook's; less keeps adapting, with more misadjustment

# The process noise. More follows a changing room sooner, with more misadjustment.
RELATIVE_PROCESS_NOISE = 8e-6, 4e-3  # times |W|^2
ERROR_PROCESS_NOISE = 1.7e-5, 0.0034  # times the unexplained echo; it lets a zero W start to move
FULL_RATE_PARTITIONS = 48  # a longer fast filter settles later, so gets less of the latter
PAUSE_ENERGY = 0.01  # of the far end's peak; below it the slow filter's process noise fades
MAX_VARIANCE = 25.0  # times a partition's expected power gain; bounds the step after a pause

# The gain and the clock drift. Larger variances follow sooner, and jitter more.
GAIN_VARIANCE = 3e-5, 2.8e-3  # of the relative change in the echo's gain in one block
DRIFT_PRIOR_VARIANCE = 2.5e-8  # (158 ppm)^2
DRIFT_PROCESS_NOISE = 6e-14
DRIFT_FILTER_WEIGHT = 1.0, 0.05  # the fast filter absorbs most of a drift, so tells little of it
DRIFT_INFORMATION_WEIGHT = 1.7  # more settles the estimate sooner, and may freeze it too early
DRIFT_DEAD_ZONE = 3e-6  # a smaller drift is mostly noise, which would add up over a long pause
MAX_DRIFT = 1e-3

# Transfer between the filters, by the ratio of the fast one's error energy to the slow one's.
# Ratios nearer 1 and higher rates recover sooner from a new path, and let in more double talk.
ERROR_ENERGY_RATE = 0.065
FAST_BETTER_RATIO = 0.82
FAST_WORSE_RATIO = 1.4
WEIGHT_TRANSFER_RATE = 0.008
VARIANCE_TRANSFER_RATE = 0.04
DIVERGENCE_RATIO = 100.0  # estimate over microphone, in energy; less may clear a good filter

# The output's mix.
MIX_RATE = 0.02  # more switches filters sooner, and more often by chance
MIX_SLOW_BIAS = 0.24  # more keeps the fast filter out of double talk, and uses it later
EVIDENCE_THRESHOLD = 1.5  # nats; more is safer where there is no echo, and cancels later
EVIDENCE_RAMP = 1.5  # further nats, over which the subtraction fades in
EVIDENCE_LEAK = 0.015  # below the threshold, so that chance gains do not add up
MAX_EVIDENCE = 20.0  # more rides out longer double talk, and lets go of a lost echo later

# Levels. A faster decay follows a falling level sooner, and takes more pauses for one.
FAR_PEAK_DECAY = 1 - 2.5e-4  # a time constant of 16 s
MIC_PEAK_DECAY = 1 - 2.7e-3  # 1.5 s
DC_RATE = 5e-4  # 8 s; more follows a moving offset, and takes low tones for one
NEGLIGIBLE_DC = 1e-4  # of the far end's peak energy; a smaller offset is left in
MIN_PEAK_ENERGY = 1e-14  # float32 rounding, for signals that peak near 1
TINY = 1e-24  # keeps 0 / 0 out of silence

FULL_CONSTRAINT_PERIOD = 12  # blocks; fewer lowers the aliasing, at 4 P K transforms each time

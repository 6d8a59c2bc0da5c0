"""The canceller's tuned constants, and what each trades. None depends on a signal's level.

Rates are for one block, which lasts about 4 ms. Pairs are (slow filter, fast filter).
`tests/echo` holds the scenes that they must pass.
"""

BLOCK_SECONDS = 0.0035  # rounded to a power of two samples; less adapts sooner, and costs more
PRE_EMPHASIS_DECAY = 4000.0  # per second: 1 - 0.78 / z at 16 kHz, which undoes the tilt of speech
FULL_CONSTRAINT_PERIOD = 12  # blocks; fewer lowers the aliasing, at 4 P K transforms each time

# Three memories. A higher rate reacts sooner, and more often by chance.
SYLLABLE_RATE = 0.05  # 80 ms: the filters' comparison, the output's guard, and the leakage
WORD_RATE = 0.025  # 160 ms: the mix of the two filters, and a path's score
LEVEL_RATE = 4e-4  # 10 s: the far end's and the error's level, and the DC offsets

# The measurement noise, which is near-end speech and background sound.
NOISE_WEIGHT = 4.0, 0.2  # in S; more holds better through double talk, and converges later
NOISE_RATE = 0.2  # more reacts sooner to double talk, with a noisier estimate
LEAKAGE_FLOOR = 0.2  # of S's mean; more guards weak bins, as in a sweep, and slows them
SLOW_VARIANCE_REDUCTION = 0.18  # of the textbook's, which takes overlapping blocks as independent

# The process noise. More follows a changing room sooner, with more misadjustment.
RELATIVE_PROCESS_NOISE = 8e-6, 2.5e-3  # times |W|^2
ERROR_PROCESS_NOISE = 4e-3  # the fast filter's, times the error; it lets a zero W start to move
GAIN_VARIANCE = 2.5e-3  # of the relative change in the echo's gain in one block, as by a limiter
DRIFT_PRIOR_VARIANCE = 200e-6**2  # two crystals differ by some 200 ppm at worst
DRIFT_PROCESS_NOISE = 6e-14  # the drift may wander by 30 ppm in a minute
MAX_DRIFT = 1e-3  # more is no clock, and would turn a bin's phase too far in one block
EDGE_SQUARINGS = 5  # under drift, (omega / pi)^32 damps the top 5%; more may let weights there grow

# The two filters.
CLEAR_ADVANTAGE = 0.12  # errors 1 dB apart; less recovers sooner, and lets in more double talk
WEIGHT_TRANSFER = 0.01  # of the gap to a better fast filter; more also copies more of its noise
VARIANCE_TRANSFER = 0.1  # of that gap's square; more lets the slow filter relearn sooner
MIX_SLOW_BIAS = 0.1  # more keeps the fast filter out of double talk, and uses it later

# Where the echo lies in the tail.
LEAD_BLOCKS = 4  # before the onset, for ringing and weak first arrivals; at most 1/4 of the tail
ONSET_ENERGY = 0.25  # of the strongest partition; less takes noise for the onset, more a reflection
TAIL_DECAY = 4.0  # nepers of energy along the tail; more learns the front sooner, the back later

# The search and the challenger.
SEARCH_BLOCK = 32  # samples kept of a block: the band up to 4 kHz, where speech is
SEARCH_HOP_BLOCKS = 16  # longer frames whiten a voice's harmonics better, and report later
PEAK_DEVIATIONS = 6.5  # chance gives 4 to 6; less finds a faint echo sooner, and wastes challengers
SCAN_PERIOD = 4  # hops between scans in double talk, and between tries of one lag; more saves time
IDLE_SCORE = 1.0  # nepers; a path that removes this much needs no search. Less saves time
REPLAY_BLOCKS = 192  # and the search's memory; more learns more, and reaches back past a jump

# Safety.
TRUST_SCORE = 0.15  # nepers, or 0.65 dB; more is safer where there is no echo, and cancels later
WORST_REDUCTION = -1.0  # nepers; a block counts no worse, so that a click does not end the trust
OUTLIER_RATIO = 4.0  # of the peak so far; less also blanks the start of a shout
GUARD_RATIO = 1.2  # of the microphone's power, or 0.8 dB; less trips by chance in double talk

# The suppressor.
OVERESTIMATE = 4.0  # of the residual's median; more removes more echo, and more near-end speech
SUPPRESSOR_MEMORY = 0.8  # a hop, or 35 ms; more covers longer reverberation, and dulls onsets
MIN_LEAKAGE = 1e-3  # of the echo's power; less spares the near end, and reacts later to a new path
